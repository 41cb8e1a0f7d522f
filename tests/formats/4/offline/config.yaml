format_version: 4
name: offline
seed: 0
total_frames: 320
run_dir: null
init_from: null
dataset: short-v0
device: cpu
threads: 1
ray_workers: 0
compile: null
cuda_graphs: false
bfloat16: false
progress: false
env:
  family: offline
  num_envs: 4
  continuous: false
  actuator_noise: 0.0
  id: Short-v0
  kwargs: {}
  wrappers: []
  max_steps: 30
  sensor_noise: 0.0
  processes: null
  late_masks: false
  seed_bits: 31
  most_joint_actions: 4096
  convolve_stacks: true
  download: false
  held_out: 0.2
  reported: 0.1
  dataset: short-v0
  entry_point: tests.environments.Short
  observation_space: '{"type": "Box", "dtype": "float32", "shape": [2], "low": [-1.0,
    -1.0], "high": [1.0, 1.0]}'
  action_space: '{"type": "Discrete", "dtype": "int64", "start": 0, "n": 3}'
  episodes: 4
  steps: 16
agent:
  name: rqiqn
  head: implicit
  gamma: 0.99
  n_step: 1
  cut_at_exploration: false
  double: false
  dueling: true
  noisy: false
  risk: mean
  risk_level: null
  reward_unit: 1.0
  sampler: stratified
  shared_fractions: true
  acting_fractions: 8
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
  conservative: 1.0
  munchausen: false
  munchausen_temperature: 0.03
  fractions: 8
  target_fractions: 8
  reuse_targets: true
objective:
  name: mean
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
  lr: 0.001
  eps: 1.0e-08
  decay_from: 0.5
  max_grad_norm: 100.0
  weight_decay: 0.5
schedule:
  warmup: 64
  update_every: 16
  target_every: 64
  collect: 16
  target_share: 1.0
exploration:
  start: 1.0
  end: 0.05
  share: 0.1
  frames: null
  longest_hold: 1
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
