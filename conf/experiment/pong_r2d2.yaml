# @package _global_
# R2D2 on Pong, with the settings of rela's release and a replay of 29 GB. It needs a GPU.
defaults:
  - override /env: atari
  - override /model: cnn
  - override /agent: r2d2

device: cuda
max_steps: 50_000_000
env:
  id: pong
  threads: 1
model:
  hidden: []
agent:
  gamma: 0.997
  n_step: 3
  target_interval: 2500
  epsilon_spread: 7
  lstm_width: 512
  length: 80
  burn_in: 40
replay:
  capacity: 50_000
  batch_size: 64
  warmup: 1000
  samples_per_insert: 4
  alpha: 0.9
  beta: 0.6
optim:
  lr: 1e-4
  eps: 1e-3
  max_grad_norm: 40
actors:
  threads: 4
  envs_per_thread: 16
  sync_interval: 20
eval:
  interval: 500_000
  max_episode_steps: 27_000
log:
  interval: 10_000
