# @package _global_
# Mnih et al. (2015), with the squared error.
agent:
  name: dqn
  head: expected
