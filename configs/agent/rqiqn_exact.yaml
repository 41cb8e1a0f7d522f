# @package _global_
# Theorem 1's correction as it stands, unbounded.
defaults: [rqiqn, _self_]
agent:
  name: rqiqn_exact
  bounded: false
