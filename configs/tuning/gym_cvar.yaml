# @package _global_
# Chosen on Betting and LunarLander with seeds 100 and 101. A tail takes longer to learn than a
# mean. The quantiles no longer pick the action, so fewer will do.
total_frames: 480_000
agent: {n_step: 5, fractions: 4, target_fractions: 4, acting_fractions: 4, double: true}
env: {num_envs: 64}
network: {encoder: [96]}
schedule: {update_every: 16, target_every: 800, collect: 64}
replay: {capacity: 240_000}
exploration: {longest_hold: 50}
