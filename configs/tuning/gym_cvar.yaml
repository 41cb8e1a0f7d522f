# @package _global_
# Chosen on Betting with seed 100. The quantiles no longer pick the action, so fewer will do.
agent: {fractions: 4, target_fractions: 4, acting_fractions: 4}
env: {num_envs: 64}
replay: {capacity: 240_000}
optimizer: {lr: 3e-3}
schedule: {target_every: 400}
