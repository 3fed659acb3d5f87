# @package _global_
# SAD on the matrix game.
defaults:
  - override /env: tiny_hanabi
  - override /agent: r2d2
  - override /replay: uniform

max_steps: 100_000
env:
  sad: true
model:
  hidden: []
agent:
  gamma: 1
  n_step: 1
  epsilon: 0.5
  epsilon_spread: 0
  lstm_width: 32
  length: 2
  burn_in: 0
  stored_state: false
  rescale: false
replay:
  capacity: 2000
  batch_size: 128
  warmup: 500
  samples_per_insert: 4
eval:
  interval: 20_000
  episodes: 1000
  envs: 1000
log:
  interval: 10_000
