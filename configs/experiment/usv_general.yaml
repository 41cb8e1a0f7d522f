# @package _global_
# A boat for crowded water, drifts and noisy sensors. The values were chosen on validation scenes.
defaults: [usv_best, _self_]
name: usv_general
total_frames: 16_000_000
env:
  training_noise: 0.25
  rules:
    vortices: 13
    obstacles: 22
    fewest: 0.4
    drifting: 0.12
    tries: 200
network:
  encoder: [256, 128]
