# @package _global_
# Any Gymnasium task with discrete actions: give env.id.
defaults:
  - override /env: gym
name: gym
total_frames: 280_000
env:
  num_envs: 16
agent:
  n_step: 3
  dueling: true
  radius: {unit: null}
network:
  encoder: [96]  # deeper ones merge states of like value while rewards are still rare
  layer_norm: true
  head: [64]
  scale: null
replay:
  capacity: 240_000
  batch_size: 128
optimizer:
  lr: 1e-3
  decay_from: 0.3
  max_grad_norm: 100
schedule:
  warmup: 2000
  update_every: 16
  target_every: 800
  collect: 64
exploration:
  end: 0.03
  share: 0.2
  longest_hold: 50
evaluation:
  validations: 8
  validate_from: 0.36
  validation_episodes: 50
