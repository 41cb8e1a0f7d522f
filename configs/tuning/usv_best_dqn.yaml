# @package _global_
# DQN has no distribution to be cautious with.
evaluation: {risk: null}
