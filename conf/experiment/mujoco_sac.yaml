# @package _global_
# SAC for Gymnasium's MuJoCo tasks, with the standard settings: one update for each step.
defaults:
  - override /env: mujoco
  - override /replay: uniform
  - override /agent: sac

max_steps: 1_000_000
model:
  hidden: [256, 256]
agent:
  polyak: 0.995
  temperature: 1
  temperature_lr: 1e-3
  random_steps: 5000
replay:
  capacity: 1_000_000
  warmup: 5000
  samples_per_insert: 256
optim:
  lr: 3e-4
  max_grad_norm: null
  q:
    lr: 1e-3
actors:
  envs_per_thread: 1
  sync_interval: 1
eval:
  interval: 25_000
