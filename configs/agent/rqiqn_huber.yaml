# @package _global_
# The paper's RQIQN-Huber.
defaults: [rqiqn, _self_]
agent:
  name: rqiqn_huber
  kappa: 1
