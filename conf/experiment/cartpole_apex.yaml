# @package _global_
# Learns CartPole in seconds, though it does not always stay at its best. The pole falls slowly, so
# long n-step returns and a high learning rate help.
defaults:
  - override /env: cartpole
  - override /agent: apex

max_steps: 500_000
model:
  hidden: [64, 64]
  activation: tanh
agent:
  n_step: 20
  target_interval: 10
replay:
  capacity: 20_000
  batch_size: 256
  samples_per_insert: 2
optim:
  lr: 0.02
  max_grad_norm: null
eval:
  interval: 4000
  episodes: 100
  envs: 100
