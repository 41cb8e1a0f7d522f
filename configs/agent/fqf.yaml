# @package _global_
# Yang, Zhao, Lin, Qin, Bian and Liu (2019). agent.radius.initial=1 adds the correction.
agent:
  name: fqf
  head: fqf
  kappa: 1
