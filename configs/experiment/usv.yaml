# @package _global_
# The boat in minutes. The values were chosen on validation scenes.
name: usv
total_frames: 2_000_000
env:
  num_envs: 512
  max_steps: 400
  frames: 1
  navigator: true
  mirror: true
agent:
  n_step: 3
  dueling: true
  support: [-100, 100]
network:
  encoder: [128, 64]
  layer_norm: true
  head: [64]
  scale: 30
replay:
  capacity: 500_000
  batch_size: 256
optimizer:
  lr: 1.5e-3
  decay_from: 0.4
schedule:
  warmup: 20_000
  update_every: 128
  target_every: 12_800
  collect: 1024
exploration:
  end: 0.03
  share: 0.08
evaluation:
  risk: cvar
  calibration_episodes: 500
  validations: 3
  validate_from: 0.76
  validation_episodes: 1000
