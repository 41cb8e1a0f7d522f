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
  num_envs: 16
agent:
  gamma: 0.98
  n_step: 3
  critics: 2
  target_entropy: -1
network:
  encoder: [64, 64]
optimizer:
  lr: 4e-3
  decay_from: 0.5
schedule:
  warmup: 1000
  update_every: 4
  collect: 64
  target_every: 16
  target_share: 0.15
evaluation:
  validations: 0
  calibration_episodes: 16
