# @package _global_
# Dopamine's protocol with IQN's settings, as in the RQIQN paper; tuning/ has the other agents'.
defaults:
  - override /env: atari
name: atari
total_frames: 50_000_000  # 200M emulator frames
device: auto
agent:
  n_step: 3
  radius: {midpoint: 3.75e6, sharpness: 1.2e-6}
  sampler: uniform
  shared_fractions: false
  fractions: 64
  target_fractions: 64
  acting_fractions: 32
  reuse_targets: false
  quantiles: 200
  support: [-10, 10]
network:
  head: [512]
  cosines: 64
  first_cosine: 1
  init: dopamine
replay:
  capacity: 1_000_000
  batch_size: 32
optimizer:
  lr: 5e-5
  eps: 3.125e-4
schedule:
  warmup: 20_000
  update_every: 4
  target_every: 8000
  collect: 4
exploration:
  end: 0.01
  frames: 250_000
evaluation:
  episodes: 20
  calibration_episodes: 2
  validations: 0
  weights: last
checkpoint:
  seconds: 1800
