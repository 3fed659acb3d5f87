# @package _global_
# CleanRL's sizes and rates for classic control.
defaults:
  - override /agent: pqn

max_steps: 500_000
model:
  hidden: [120, 84]
  layer_norm: true
optim:
  lr: 2.5e-4
  lr_schedule: {kind: linear, values: [1, 0]}
actors:
  envs_per_thread: 4
eval:
  interval: 50_000
