# @package _global_
# Chosen on Hopper and LunarLanderContinuous with seeds 100 and 101. With a gamma of 0.995,
# Hopper learns to stand still.
total_frames: 500_000
env:
  num_envs: 32
agent:
  n_step: 5
  target_entropy: -0.5  # more exploration than SAC's -1, for a run with so few updates
  cut_at_exploration: false
  dueling: false
  double: false
network:
  encoder: [128, 128]
  head: []
replay:
  capacity: 80_000  # n-step returns are those of the policy that played them, so keep recent ones
  batch_size: 128
optimizer:
  lr: 1.5e-3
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
  longest_hold: 50
evaluation:
  validations: 17
  validate_from: 0.15
  validation_episodes: 16
