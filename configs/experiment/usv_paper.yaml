# @package _global_
# The recipe of the RQIQN paper's Table 1, which follows Lin et al. (2023). As in their code, K
# fractions choose actions while acting, and the N' targets themselves choose the next action.
# Unlike it, this steps 64 boats together, and a batch shares its fractions.
name: usv_paper
total_frames: 3_000_000
env:
  num_envs: 64
  curriculum:
    - {frames: 0, vortices: 4, obstacles: 6, min_distance: 30}
    - {frames: 1_000_000, vortices: 6, obstacles: 8, min_distance: 35}
    - {frames: 2_000_000, vortices: 8, obstacles: 10, min_distance: 40}
agent:
  radius: {midpoint: 5.9e5, sharpness: 1.2e-6}
  sampler: uniform
  acting_fractions: 32
  support: [-100, 100]
network:
  head: [64, 64]
  cosines: 64
replay:
  capacity: 1_000_000
  batch_size: 32
optimizer:
  lr: 1e-4
  max_grad_norm: 0.5
schedule:
  warmup: 10_000
  update_every: 4
  target_every: 10_000
  collect: 256
exploration:
  end: 0.05
  share: 0.1
evaluation:
  calibration_episodes: 500
  validation_episodes: 200
  weights: last
