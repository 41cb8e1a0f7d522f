# @package _global_
# Learns from a Minari dataset: give dataset=ID. A frame here is one update.
defaults:
  - override /env: offline
name: offline
total_frames: 5000
env:
  num_envs: 32
agent:
  dueling: true
  reward_unit: null
  conservative: 1
  radius: {unit: null}
network:
  encoder: [96, 96]
  layer_norm: true
  head: [64]
  scale: null
replay:
  capacity: 1_000_000_000  # no more is taken than the dataset needs
  batch_size: 128
optimizer:
  lr: 1e-3
  decay_from: 0.5
  max_grad_norm: 100
  weight_decay: 0.5
schedule:
  warmup: 0
  update_every: 1
  target_every: 25
  collect: 25
evaluation:
  validations: 0
