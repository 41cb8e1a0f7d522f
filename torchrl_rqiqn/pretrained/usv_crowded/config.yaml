format_version: 5
name: usv_crowded
seed: 0
total_frames: 24000000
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
  family: usv
  num_envs: 1024
  continuous: false
  actuator_noise: 0.0
  substeps: 10
  max_steps: 400
  evaluation_substeps: 5
  evaluation_max_steps: 1000
  frames: 1
  navigator: true
  course: true
  forecast: true
  mirror: true
  sensor_noise: 0.0
  training_noise: 0.25
  sonar_dropout: 0.0
  physics:
    dt: 0.1
    acceleration: 0.4
    turn_rate: 0.5235987755982988
    drag: 0.2
    max_speed: 2.0
    current: 1.0
    core_radius: 0.5
    boat_radius: 0.8
    goal_radius: 2.0
    beams: 11
    sonar_angle: 2.0943951023931953
    sonar_range: 10.0
    step_reward: -1.0
    collision_reward: -50.0
    goal_reward: 100.0
    off_map_reward: 0.0
    map_size: 50.0
    boundary: false
    strict_collisions: false
  training_physics:
    strict_collisions: true
    collision_reward: -170
    off_map_reward: -12
  scenes: null
  rules:
    vortices: 13
    obstacles: 22
    min_distance: 47.0
    start: null
    goal: null
    heading: null
    speed: null
    at_rest: 0.8
    edge_speed:
    - 5.0
    - 10.0
    obstacle_radius:
    - 1.0
    - 3.0
    clearance: 10.0
    endpoint_margin: 2.0
    obstacle_margin: 5.0
    tries: 200
    fewest: 0.55
    drifting: 0.12
    drift_speed: 1.6
  curriculum: []
agent:
  name: rqiqn
  head: implicit
  gamma: 0.99
  n_step: 3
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
    unit: 1.0
    midpoint: null
    sharpness: null
    measured: false
  p: 2.0
  bounded: true
  narrow: false
  value_scaled: false
  conservative: 0.0
  munchausen: false
  munchausen_temperature: 0.03
  fractions: 8
  target_fractions: 8
  reuse_targets: true
objective:
  name: mean
network:
  encoder:
  - 256
  - 128
  layer_norm: true
  head:
  - 64
  cosines: 32
  first_cosine: 0
  scale: 40.0
  init: torch
replay:
  capacity: 1000000
  batch_size: 256
  prioritized: false
  alpha: 0.5
  beta: 0.5
  directory: null
optimizer:
  lr: 0.001
  eps: 1.0e-08
  decay_from: 0.4
  max_grad_norm: null
  weight_decay: 0.0
schedule:
  warmup: 20000
  update_every: 128
  target_every: 25600
  collect: 2048
  target_share: 1.0
exploration:
  start: 1.0
  end: 0.03
  share: 0.08
  frames: null
  longest_hold: 1
evaluation:
  episodes: null
  scenes: null
  risk: cvar
  risk_level: 0.6
  fractions: 32
  calibration_episodes: 500
  validations: 2
  validate_from: 0.9
  validation_episodes: 2000
  weights: best
checkpoint:
  seconds: 120.0
  keep: 2
measured: []
from_python: []
