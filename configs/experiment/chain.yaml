# @package _global_
# The chain of the paper's Figure 1. There is nothing to control: the distribution is the result.
defaults:
  - override /env: chain
name: chain
total_frames: 128_000
env:
  num_envs: 64
agent:
  fractions: 16
  target_fractions: 16
  support: [-6, 6]
network:
  encoder: [32]
  head: [64]
replay:
  capacity: 128_000
  batch_size: 128
optimizer:
  lr: 3e-3
  decay_from: 0.3
schedule:
  warmup: 1000
  update_every: 32
  target_every: 1600
  collect: 512
evaluation:
  episodes: 1000
  calibration_episodes: 1000
  validations: 0
  weights: last
