# @package _global_
# Two colours, hands of two, three hints and one life: at most 10 points. Sized for two CPU cores.
defaults:
  - override /env: hanabi
  - override /agent: r2d2

max_steps: 1e9
max_time_s: 1700
env:
  colors: 2
  hand_size: 2
  hints: 3
  lives: 1
  sad: true
  beliefs: true
model:
  hidden: [128]
agent:
  gamma: 0.999
  n_step: 3
  target_interval: 50
  epsilon: 0.1
  epsilon_spread: 3
  epsilon_rungs: 80
  lstm_width: 64
  length: 40  # longer than any game
  burn_in: 0
  stored_state: false
  rescale: false
  aux_weight: 0.25
replay:
  capacity: 16_384
  batch_size: 32
  warmup: 2000
  samples_per_insert: 2
optim:
  lr: 1e-3
  max_grad_norm: 5
actors:
  envs_per_thread: 96
eval:
  interval: 500_000
  episodes: 1000
  envs: 1000
log:
  interval: 100_000
