# @package _global_
# The authors' released code: the narrowing sign, and a radius scaled by the value.
defaults: [rqiqn, _self_]
agent:
  name: rqiqn_released
  narrow: true
  value_scaled: true
