# @package _global_
agent: {n_step: 1}
optimizer: {lr: 2.5e-4}
