# @package _global_
# Chosen on Hopper and LunarLanderContinuous with seeds 100 and 101.
total_frames: 300_000
env:
  num_envs: 32
agent:
  gamma: 0.995  # with 0.99 and 5-step returns, Hopper often stays below 2,000
  n_step: 8
  cut_at_exploration: false
  dueling: false
network:
  encoder: [128, 128]
  head: []
replay:
  capacity: 80_000  # n-step returns are those of the policy that played them, so keep recent ones
  batch_size: 128
optimizer:
  lr: 8e-4
  decay_from: 0.4
  max_grad_norm: null
schedule:
  warmup: 4000
  update_every: 8
  collect: 128
  target_every: 32
  target_share: 0.08
exploration:
  frames: 0
  end: 0
evaluation:
  validations: 10
  validate_from: 0.2
  validation_episodes: 16
