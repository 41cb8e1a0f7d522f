# @package _global_
# The paper's default: the check loss, and the bounded correction of order 2.
agent:
  name: rqiqn
  head: implicit
  kappa: 0
  radius:
    initial: 1
