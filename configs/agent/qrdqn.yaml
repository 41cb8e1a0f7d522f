# @package _global_
# Dabney, Rowland, Bellemare and Munos (2018). agent.radius.initial=1 adds the correction.
agent:
  name: qrdqn
  head: fixed
  kappa: 1
