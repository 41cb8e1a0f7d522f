# @package _global_
# The expected return; agent.risk and evaluation.risk then apply at every step.
objective:
  name: mean
