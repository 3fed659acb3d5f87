# @package _global_
# Swings the pendulum up within 20,000 steps.
defaults:
  - override /env: pendulum
  - override /agent: sac
  - override /replay: uniform

max_steps: 20_000
agent:
  gamma: 0.98
replay:
  samples_per_insert: 64
  prefetch: 0  # a batch this small is faster to sample than to pass between threads
optim:
  lr: 3e-3
  max_grad_norm: null
actors:
  envs_per_thread: 4
eval:
  episodes: 100
  envs: 100
