# @package _global_
# The CVaR of the whole episode's return (Bäuerle and Ott, 2011).
objective:
  name: cvar
  level: 0.1
  mean_weight: 0.001
  discount: null
  head: [96]
  layer_norm: true
evaluation:
  risk: null
  risk_level: null
  # Each validation also searches for the first target, so there are fewer. Training
  # follows what the first one finds.
  validations: 2
  validate_from: 0
