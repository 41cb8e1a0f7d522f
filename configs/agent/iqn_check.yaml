# @package _global_
# IQN with RQIQN's check loss but no correction, which separates the two changes.
defaults: [iqn, _self_]
agent:
  name: iqn_check
  kappa: 0
