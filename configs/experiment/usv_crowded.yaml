# @package _global_
# A boat that collides less in crowded water. The values were chosen on validation scenes.
defaults: [usv_general, _self_]
name: usv_crowded
total_frames: 24_000_000
env:
  rules:
    fewest: 0.55
evaluation:
  risk_level: 0.6  # at 0.5 it arrives a little more often, by going round the outside of the map
