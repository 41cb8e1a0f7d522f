# @package _global_
# The correction of infinite order.
defaults: [rqiqn, _self_]
agent:
  name: rqiqn_inf
  p: .inf
