# @package _global_
# IQL with its published settings for locomotion. Give the env and replay.dataset.
defaults:
  - override /agent: sac
  - override /replay: uniform

max_steps: 1_000_000
env:
  wrappers: [normalize]
model:
  hidden: [256, 256]
agent:
  learner: iql:Iql
  polyak: 0.995
optim:
  lr: 3e-4
  max_grad_norm: null
  pi:
    lr_schedule: {kind: cosine, values: [1, 0]}
