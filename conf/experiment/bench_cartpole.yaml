# @package _global_
# The act-rate benchmark, for `hucc bench`.
defaults:
  - override /env: cartpole
  - override /model: mlp
  - override /agent: apex
  - override /replay: prioritized

device: cpu
model:
  hidden: [64, 64]
agent:
  n_step: 3
  epsilon_spread: 7
replay:
  capacity: 1_048_576
  batch_size: 512
actors:
  threads: 2
  envs_per_thread: 768
