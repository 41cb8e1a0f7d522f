format_version: 4
name: gym
seed: 0
total_frames: 320
run_dir: null
init_from: null
dataset: null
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
  continuous: false
  actuator_noise: 0.0
  id: tests.environments:Short-v0
  kwargs: {}
  wrappers: []
  max_steps: 30
  sensor_noise: 0.0
  processes: null
  late_masks: false
  seed_bits: 31
  most_joint_actions: 4096
  convolve_stacks: true
agent:
  name: rqiqn
  head: implicit
  gamma: 0.99
  n_step: 5
  cut_at_exploration: true
  double: true
  dueling: true
  noisy: false
  risk: mean
  risk_level: null
  reward_unit: 1.0
  sampler: stratified
  shared_fractions: true
  acting_fractions: 4
  recurrent: false
  memory: 64
  sequence: 16
  kappa: 0.0
  radius:
    initial: 1.0
    unit: 0.039
    midpoint: null
    sharpness: null
    measured: true
  p: 2.0
  bounded: true
  narrow: false
  value_scaled: false
  conservative: 0.0
  munchausen: false
  munchausen_temperature: 0.03
  fractions: 4
  target_fractions: 4
  reuse_targets: true
objective:
  name: cvar
  level: 0.5
  mean_weight: 0.001
  discount: null
  head:
  - 8
  layer_norm: true
network:
  encoder:
  - 8
  layer_norm: true
  head: []
  cosines: 4
  first_cosine: 0
  scale: 0.975
  init: torch
replay:
  capacity: 200
  batch_size: 8
  prioritized: false
  alpha: 0.5
  beta: 0.5
  directory: null
optimizer:
  lr: 0.0015
  eps: 1.0e-08
  decay_from: 0.3
  max_grad_norm: 100.0
  weight_decay: 0.0
schedule:
  warmup: 64
  update_every: 16
  target_every: 64
  collect: 16
  target_share: 1.0
exploration:
  start: 1.0
  end: 0.1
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
