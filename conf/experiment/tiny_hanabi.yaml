# @package _global_
# SAD on the matrix game.
defaults:
  - override /env: tiny_hanabi
  - override /agent: r2d2
  - override /replay: uniform

max_steps: 1_000_000
stop_at_return: 10
env:
  sad: true
model:
  hidden: [64, 64]
agent:
  gamma: 1
  n_step: 1
  epsilon: 0.5
  epsilon_spread: 0
  lstm_width: 32
  length: 2
  burn_in: 0
  stored_state: false
replay:
  capacity: 1000
  batch_size: 128
  warmup: 500
  samples_per_insert: 4
optim:
  lr: 2e-3
eval:
  interval: 1000
  episodes: 200
  envs: 200
log:
  interval: 10_000
