# @package _global_
# The original act-rate benchmark, for `hucc bench` on 80 cores and a GPU. Run it with 20, 40, 80
# and 160 envs per thread, and with --window-s 30.
defaults:
  - override /env: atari
  - override /model: cnn
  - override /agent: apex
  - override /replay: prioritized

device: cuda
env:
  id: boxing
  threads: 1
agent:
  n_step: 1
  epsilon_spread: 7
replay:
  capacity: 2_097_152
  batch_size: 512
  warmup: 1000
actors:
  threads: 80
  envs_per_thread: 20
eval:
  envs: 1
