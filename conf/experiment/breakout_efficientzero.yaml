# @package _global_
# The Atari-100k settings of Ye et al. (2021). It needs a GPU.
defaults:
  - override /env: atari
  - override /model: resnet
  - override /agent: efficientzero
  - override /optim: sgd

device: cuda
max_steps: 100_000
final_updates: 20_000
env:
  id: breakout
  args: {img_height: 96, img_width: 96, grayscale: false, stack_num: 4}
  threads: 1
agent:
  gamma: 0.988054  # 0.997 for each of a step's four frames
  simulations: 50
  temperature_drops: [50_000, 75_000]
  random_steps: 2000
  block: 400
  target_interval: 200
  shift: 4
  intensity: 0.05
  support: 300
  lstm_width: 512
  projection: [1024, 1024, 1024]
  predictor: [512]
replay:
  capacity: 100_000
  batch_size: 256
  warmup: 2000
  samples_per_insert: 256  # an update for each step
  beta_updates: 120_000
  prefetch: 1
optim:
  lr: 0.2
  lr_ramp: 1000
  lr_drops: [101_000]
actors:
  envs_per_thread: 4
  sync_interval: 100
eval:
  interval: 10_000
  episodes: 32
  envs: 32
  max_episode_steps: 27_000
