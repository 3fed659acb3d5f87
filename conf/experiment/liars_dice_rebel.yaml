# @package _global_
# One die of four faces, sized for two CPU cores.
defaults:
  - override /env: liars_dice
  - override /agent: rebel
  - override /replay: uniform

max_steps: 1_500_000
model:
  hidden: [64, 64]
  activation: gelu
  layer_norm: true
agent:
  iterations: 256  # yields examples four times as fast as 1,024 would
  eval_iterations: 1024
replay:
  capacity: 600_000
  batch_size: 512
  warmup: 1024
  samples_per_insert: 16
optim:
  lr: 3e-3
  lr_drops: [15_000, 23_000, 30_000, 36_000, 41_000, 44_000]
  max_grad_norm: 5
actors:
  threads: 2
  envs_per_thread: 32
eval:
  interval: 300_000
  episodes: 1024
log:
  interval: 10_000
