# @package _global_
# Ape-X on Pong, with the settings of rela's release and a replay of 7 GB. It needs a GPU.
defaults:
  - override /env: atari
  - override /model: cnn
  - override /agent: apex
  - override /replay: prioritized
  - override /optim: rmsprop

device: cuda
max_steps: 50_000_000
env:
  id: pong
  threads: 1
agent:
  gamma: 0.997
  n_step: 3
  target_interval: 2500
  epsilon_spread: 7
replay:
  capacity: 1_000_000
  batch_size: 512
  warmup: 80_000
  samples_per_insert: 4
optim:
  lr: 6.25e-5
actors:
  threads: 4
  envs_per_thread: 16
  sync_interval: 20
eval:
  interval: 500_000
  max_episode_steps: 27_000
log:
  interval: 10_000
