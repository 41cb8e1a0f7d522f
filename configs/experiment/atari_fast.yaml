# @package _global_
# The same games and method, tuned for wall-clock time. docs/atari.md lists the differences.
defaults:
  - override /env: atari
name: atari_fast
total_frames: 500_000
device: auto
bfloat16: true
env:
  num_envs: 16
  convolutions: [[16, 8, 4], [32, 4, 2], [32, 3, 1]]
  same_padding: false
  subtract_background: true
agent:
  gamma: 0.98
  n_step: 8
  radius: {midpoint: 15_000, sharpness: 2e-4}  # scores are of the radius's own size
  dueling: true
  support: [-10, 10]
network:
  encoder: [256]
  layer_norm: true
  head: [128]
  init: dopamine
replay:
  capacity: 100_000
  batch_size: 32
  prioritized: true
optimizer:
  lr: 3e-4
  eps: 1.5e-4
  decay_from: 0.6
  max_grad_norm: 10
schedule:
  warmup: 10_000
  update_every: 4
  target_every: 2000
  collect: 16
exploration:
  end: 0.01
  frames: 30_000
evaluation:
  episodes: 20
  calibration_episodes: 2
  validations: 0
  weights: last
checkpoint:
  seconds: 600
