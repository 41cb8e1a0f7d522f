# @package _global_
# Any Gymnasium task with discrete actions: give env.id.
# Chosen on MountainCar, Acrobot and LunarLander with seeds 100 to 105.
defaults:
  - override /env: gym
name: gym
total_frames: 120_000
env:
  num_envs: 16
agent:
  n_step: 4
  cut_at_exploration: true
  dueling: true
  reward_unit: null
  radius: {unit: null}
network:
  encoder: [128, 96]
  layer_norm: true
  head: [64]
  scale: null
replay:
  capacity: 100_000
  batch_size: 128
optimizer:
  lr: 1.5e-3
  decay_from: 0.3
  max_grad_norm: 100
schedule:
  warmup: 2000
  update_every: 4
  target_every: 256
  collect: 256
exploration:
  end: 0.1
  share: 0.2
  longest_hold: 100
evaluation:
  validations: 5
  validate_from: 0.6
  validation_episodes: 50
