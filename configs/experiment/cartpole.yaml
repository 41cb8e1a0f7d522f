# @package _global_
# The gym recipe, cut down to what CartPole needs.
defaults: [gym, _self_]
name: cartpole
total_frames: 120_000
env:
  id: CartPole-v1
evaluation:
  validations: 10
  validation_episodes: 30
