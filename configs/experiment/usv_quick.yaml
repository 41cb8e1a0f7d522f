# @package _global_
# The usv recipe on a small budget: the paper's best result in well under a minute.
defaults: [usv, _self_]
name: usv_quick
total_frames: 200_000
optimizer:
  lr: 2e-3
schedule:
  warmup: 10_000
  target_every: 6400
evaluation:
  risk: null
  calibration_episodes: 0
  validations: 0
