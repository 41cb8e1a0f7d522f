# @package _global_
agent:
  dueling: false
network:
  encoder: [128, 128]
  head: []
schedule:
  target_every: 512
  target_share: 0.04
exploration:
  frames: 0
  end: 0
evaluation:
  risk: null
