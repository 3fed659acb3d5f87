# @package _global_
# The settings of Brown et al. (2020): 1,000 epochs of 50 updates. Self-play runs on the GPUs that
# the learner does not use, or on the learner's device if there are none.
defaults:
  - override /env: liars_dice
  - override /agent: rebel
  - override /replay: uniform

device: cuda
max_steps: 6_400_000
model:
  hidden: [256, 256]
  activation: gelu
  layer_norm: true
agent:
  iterations: 1024
replay:
  capacity: 2_000_000
  batch_size: 512
  warmup: 1024
  samples_per_insert: 4
optim:
  lr: 3e-4
  lr_drops: [20_000, 40_000]
  max_grad_norm: 5
actors:
  devices: spare
  threads_per_device: 4
  envs_per_thread: 64
  sync_interval: 50
eval:
  interval: 320_000
  episodes: 1024
log:
  interval: 6400
