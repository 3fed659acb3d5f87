# @package _global_
# CartPole with its velocities hidden.
defaults:
  - override /env: cartpole
  - override /agent: r2d2

max_steps: 500_000
env:
  wrappers: [{kind: select, indices: [0, 2]}, normalize]
model:
  hidden: []
agent:
  n_step: 10
  length: 16
  burn_in: 8
  target_interval: 20
replay:
  capacity: 5000
  batch_size: 32
  warmup: 200
  samples_per_insert: 8
optim:
  lr: 2e-3
eval:
  interval: 10_000
  episodes: 50
  envs: 50
log:
  interval: 5000
