# @package _global_
# Hessel et al. (2018).
defaults: [c51, _self_]
agent:
  name: rainbow
  n_step: 3
  double: true
  dueling: true
  noisy: true
replay:
  prioritized: true
