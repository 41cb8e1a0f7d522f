# @package _global_
agent: {kappa: 1}
optimizer: {max_grad_norm: 10}
schedule: {update_every: 1}
