# @package _global_
# SAC with one update per environment step.
defaults:
  - override /env: mujoco
  - override /agent: sac
  - override /replay: uniform

max_steps: 100_000
env:
  id: HalfCheetah-v5
model:
  hidden: [256, 256]
agent:
  polyak: 0.99
  temperature_lr: 1e-3
  random_steps: 5000
replay:
  capacity: 1_000_000
  warmup: 5000
  samples_per_insert: 256
optim:
  lr: 1e-3
  max_grad_norm: null
actors:
  envs_per_thread: 2
eval:
  interval: 10_000
  episodes: 5
