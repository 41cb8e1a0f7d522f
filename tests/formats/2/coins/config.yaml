format_version: 2
name: gym
seed: 0
total_frames: 320
run_dir: null
init_from: null
device: cpu
threads: 1
ray_workers: 0
compile: null
cuda_graphs: false
bfloat16: false
progress: false
env:
  family: gym
  num_envs: 4
  actuator_noise: 0.0
  id: torchrl_rqiqn.envs.gambles:Coins-v0
  kwargs:
    unit: 0.01
  wrappers: []
  max_steps: 30
  sensor_noise: 0.0
  late_masks: false
  seed_bits: 31
  convolve_stacks: true
agent:
  name: fqf
  head: fqf
  gamma: 0.99
  n_step: 5
  cut_at_exploration: true
  double: false
  dueling: true
  noisy: false
  risk: mean
  risk_level: null
  reward_unit: 0.0096
  sampler: stratified
  shared_fractions: true
  acting_fractions: 4
  kappa: 1.0
  radius:
    initial: 0.0
    unit: 0.0011
    midpoint: null
    sharpness: null
  p: 2.0
  bounded: true
  narrow: false
  value_scaled: false
  munchausen: false
  munchausen_temperature: 0.03
  proposals: 16
  proposal_entropy: 0.01
  target_fractions: 4
objective:
  name: cvar
  level: 0.5
  mean_weight: 0.001
network:
  encoder:
  - 4
  layer_norm: true
  head:
  - 4
  cosines: 32
  first_cosine: 0
  scale: 0.0275
  init: torch
replay:
  capacity: 32
  batch_size: 8
  prioritized: false
  alpha: 0.5
  beta: 0.5
  directory: null
optimizer:
  lr: 0.003
  eps: 1.0e-08
  decay_from: 0.3
  max_grad_norm: 100.0
schedule:
  warmup: 64
  update_every: 16
  target_every: 64
  collect: 16
exploration:
  start: 1.0
  end: 0.05
  share: 0.2
  frames: null
  longest_hold: 50
evaluation:
  episodes: 2
  scenes: null
  risk: null
  risk_level: null
  fractions: 32
  calibration_episodes: 0
  validations: 2
  validate_from: 0.0
  validation_episodes: 2
  weights: best
checkpoint:
  seconds: 120.0
  keep: 2
measured:
- network.scale
- agent.reward_unit
- agent.radius.unit
from_python: []
