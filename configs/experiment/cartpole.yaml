# @package _global_
# The gym recipe, cut down to what CartPole needs.
defaults: [gym, _self_]
name: cartpole
total_frames: 80_000
env:
  id: CartPole-v1
network:
  encoder: [64, 64]
replay:
  batch_size: 64
exploration:
  longest_hold: 1
evaluation:
  validation_episodes: 30
