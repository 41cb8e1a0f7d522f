# @package _global_
agent: {n_step: 1}
network: {init: xavier}
optimizer: {lr: 6.25e-5, eps: 1.5e-4}
