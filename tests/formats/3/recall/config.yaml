format_version: 3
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
  continuous: true
  actuator_noise: 0.0
  id: tests.environments:Recall-v0
  kwargs:
    continuous: true
  wrappers: []
  max_steps: 30
  sensor_noise: 0.0
  late_masks: false
  seed_bits: 31
  most_joint_actions: 4096
  convolve_stacks: true
agent:
  name: rqiqn
  head: implicit
  gamma: 0.995
  n_step: 8
  cut_at_exploration: false
  double: false
  dueling: false
  noisy: false
  risk: mean
  risk_level: null
  reward_unit: 0.54
  sampler: stratified
  shared_fractions: true
  acting_fractions: 8
  recurrent: true
  memory: 4
  sequence: 4
  kappa: 0.0
  radius:
    initial: 1.0
    unit: 0.009899999999999999
    midpoint: null
    sharpness: null
  p: 2.0
  bounded: true
  narrow: false
  value_scaled: false
  munchausen: false
  munchausen_temperature: 0.03
  fractions: 8
  target_fractions: 8
  quantiles: 32
  critics: 1
  truncation: 0.0
  entropy_targets: false
  temperature: 0.1
  target_entropy: -1.0
objective:
  name: mean
network:
  encoder:
  - 8
  layer_norm: true
  head: []
  cosines: 4
  first_cosine: 0
  scale: 0.2475
  init: torch
replay:
  capacity: 200
  batch_size: 8
  prioritized: false
  alpha: 0.5
  beta: 0.5
  directory: null
optimizer:
  lr: 0.0008
  eps: 1.0e-08
  decay_from: 0.4
  max_grad_norm: null
schedule:
  warmup: 64
  update_every: 16
  target_every: 64
  collect: 16
  target_share: 0.08
exploration:
  start: 1.0
  end: 0.0
  share: 0.2
  frames: 0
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
