# @package _global_
# DQN with CleanRL's settings for classic control.
defaults:
  - override /agent: dqn

max_steps: 500_000
model:
  hidden: [120, 84]
replay:
  capacity: 10_000
  warmup: 10_000
  samples_per_insert: 12.8
optim:
  lr: 2.5e-4
  max_grad_norm: null
actors:
  envs_per_thread: 1
  sync_interval: 1
eval:
  interval: 50_000
