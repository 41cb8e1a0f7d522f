# @package _global_
# The best boat. The values were chosen on validation scenes.
defaults: [usv, _self_]
name: usv_best
total_frames: 8_000_000
env:
  num_envs: 1024
  course: true
  forecast: true
  # Training counts what success_strict counts.
  training_physics:
    strict_collisions: true
    collision_reward: -170
    off_map_reward: -12
  rules:
    min_distance: 47  # long crossings, whose ends say most about where the map's edges are
    at_rest: 0.8  # the others teach it to doubt the forecast
network:
  encoder: [192, 96]
  scale: 40
replay:
  capacity: 1_000_000
optimizer:
  lr: 1e-3
schedule:
  target_every: 25_600
  collect: 2048
evaluation:
  validate_from: 0.9
  validations: 2
  validation_episodes: 2000
