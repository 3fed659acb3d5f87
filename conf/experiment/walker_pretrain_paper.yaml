# @package _global_
# Skills for the Walker, with the paper's settings. It needs a GPU.
defaults:
  - walker_pretrain
  - _self_

device: cuda
model:
  hidden: [1024, 1024, 1024, 1024]
agent:
  polyak: 0.995
  temperature: 0.1
  temperature_lr: 1e-4
replay:
  samples_per_insert: 12.8  # 50 updates for 1,000 steps
optim:
  lr: 1e-4
