# @package _global_
total_frames: 300_000
agent:
  n_step: 3
  cut_at_exploration: false
  dueling: false
network:
  encoder: [128, 128]
  head: []
replay:
  capacity: 1_000_000
  batch_size: 128
optimizer:
  lr: 1e-3
  decay_from: 0.5
  max_grad_norm: null
schedule:
  warmup: 4000
  update_every: 4
  target_every: 16
  target_share: 0.04
exploration:
  frames: 0
  end: 0
evaluation:
  validations: 10
  validate_from: 0.2
  validation_episodes: 16
