# @package _global_
# The gym recipe for continuous actions, cut down to what Pendulum needs.
defaults:
  - gym
  - _self_
  - override /actions: continuous
name: pendulum
total_frames: 7000
env:
  id: Pendulum-v1
agent:
  gamma: 0.98
network:
  encoder: [64, 64]
optimizer:
  lr: 4e-3
schedule:
  warmup: 1000
  target_share: 0.15
evaluation:
  validations: 0
  calibration_episodes: 16
