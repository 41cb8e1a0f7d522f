# @package _global_
# Dopamine's Rainbow is C51 with 3-step returns and priorities, and no more.
agent: {double: false, dueling: false, noisy: false}
optimizer: {lr: 6.25e-5, eps: 1.5e-4}
