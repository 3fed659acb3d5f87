# @package _global_
# One die of four faces, sized for two CPU cores.
defaults:
  - override /env: liars_dice
  - override /agent: rebel
  - override /replay: uniform

max_steps: 1_000_000
model:
  hidden: [64, 64]
  activation: gelu
  layer_norm: true
agent:
  iterations: 1024
replay:
  capacity: 200_000
  batch_size: 512
  warmup: 1024
  samples_per_insert: 16
optim:
  lr: 3e-3
  lr_drops: []
  max_grad_norm: 5
actors:
  threads: 2
  envs_per_thread: 32
eval:
  interval: 100_000
  episodes: 1024
log:
  interval: 10_000
