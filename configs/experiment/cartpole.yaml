# @package _global_
# The gym recipe, cut down to what CartPole needs.
defaults: [gym, _self_]
name: cartpole
total_frames: 100_000
env:
  id: CartPole-v1
agent:
  n_step: 5
  cut_at_exploration: false
  radius: {unit: 1}
network:
  encoder: [64, 64]
replay:
  batch_size: 64
optimizer:
  lr: 1e-3
schedule:
  update_every: 16
  target_every: 800
  collect: 64
exploration:
  end: 0.03
  share: 0.25
  longest_hold: 1
evaluation:
  validations: 8
  validate_from: 0.36
  validation_episodes: 60
