# @package _global_
# Recalls a cue after 20 steps. An item is a whole episode.
defaults:
  - override /env: memory
  - override /agent: r2d2

max_steps: 300_000
model:
  hidden: []
agent:
  lstm_width: 32
  length: 21
  burn_in: 0
  epsilon_spread: 1
replay:
  capacity: 5000
  batch_size: 32
  warmup: 200
  samples_per_insert: 8
eval:
  interval: 10_000
  episodes: 200
  envs: 200
log:
  interval: 5000
