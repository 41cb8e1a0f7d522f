# @package _global_
# The best boat. The values were chosen on validation scenes.
defaults: [usv, _self_]
name: usv_best
total_frames: 6_000_000
env:
  num_envs: 1024
  course: true
  forecast: true
  training_physics:
    strict_collisions: true
    collision_reward: -150
    off_map_reward: -10
  rules:
    min_distance: 47
    at_rest: 0.8
network:
  encoder: [192, 96]
  scale: 40
replay:
  capacity: 1_000_000
optimizer:
  lr: 1e-3
schedule:
  update_every: 128
  target_every: 25_600
  collect: 2048
evaluation:
  validate_from: 0.85
  validations: 2
  validation_episodes: 2000
