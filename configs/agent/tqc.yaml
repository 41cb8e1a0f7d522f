# @package _global_
# Kuznetsov, Shvechikov, Grishin and Vetrov (2020), with two critics, as in Stable-Baselines3.
defaults:
  - override /actions: continuous
agent:
  name: tqc
  head: fixed
  critics: 2
  kappa: 1
  quantiles: 25
  truncation: 0.08
  entropy_targets: true
