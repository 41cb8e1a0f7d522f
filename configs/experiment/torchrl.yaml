# @package _global_
# The gym recipe for a TorchRL environment of your own: give env._target_.
defaults:
  - gym
  - _self_
  - override /env: torchrl
name: torchrl
