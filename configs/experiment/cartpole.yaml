# @package _global_
# The gym recipe, cut down to what CartPole needs.
defaults: [gym, _self_]
name: cartpole
total_frames: 80_000
env:
  id: CartPole-v1
agent:
  n_step: 5
  radius: {unit: 1}
network:
  encoder: [64, 64]
replay:
  batch_size: 64
exploration:
  share: 0.25
  longest_hold: 1
evaluation:
  validation_episodes: 30
