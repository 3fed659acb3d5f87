# @package _global_
# Learns Catch in a minute or two.
defaults:
  - override /env: catch
  - override /agent: efficientzero

max_steps: 10_000
model:
  hidden: [64]
agent:
  support: 2
  random_steps: 400
  target_interval: 20
replay:
  batch_size: 64
  warmup: 400
  samples_per_insert: 16
optim:
  lr: 3e-3
actors:
  envs_per_thread: 8
eval:
  interval: 500
  episodes: 100
  envs: 100
log:
  interval: 250
