# @package _global_
# Solves CartPole in few steps, on two CPU cores.
defaults:
  - override /env: cartpole
  - override /agent: efficientzero

max_steps: 20_000
model:
  hidden: [64]
agent:
  gamma: 0.98
  support: 8
  random_steps: 500
  temperature_drops: [5000, 10_000]
  offpolicy_steps: 6000
replay:
  batch_size: 64
  warmup: 500
  samples_per_insert: 32
optim:
  lr: 3e-3
actors:
  envs_per_thread: 4
eval:
  interval: 1000
  episodes: 50
  envs: 50
log:
  interval: 500
