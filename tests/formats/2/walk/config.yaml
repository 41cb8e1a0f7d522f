format_version: 2
name: torchrl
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
  family: torchrl
  num_envs: 4
  actuator_noise: 0.0
  _target_: tests.environments.Walk
  kwargs: {}
  observation_keys: null
  max_steps: 30
agent:
  name: dqn
  head: expected
  gamma: 0.99
  n_step: 5
  cut_at_exploration: true
  double: false
  dueling: true
  noisy: false
  risk: mean
  risk_level: null
  reward_unit: 1.0
  kappa: 0.0
objective:
  name: mean
network:
  encoder:
  - _target_: tests.environments.Signs
    width: 4
  layer_norm: true
  head:
  - 4
  cosines: 32
  first_cosine: 0
  scale: 0.75
  init: torch
replay:
  capacity: 32
  batch_size: 8
  prioritized: false
  alpha: 0.5
  beta: 0.5
  directory: null
optimizer:
  lr: 0.001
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
from_python: []
