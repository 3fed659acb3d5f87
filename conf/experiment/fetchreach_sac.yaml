# @package _global_
# SAC with hindsight on a sparse reward. Needs the package gymnasium-robotics: see docs/goals.md.
defaults:
  - override /env: gym
  - override /replay: uniform
  - override /agent: sac

max_steps: 30_000
env:
  id: gymnasium_robotics:FetchReach-v4
  wrappers: [normalize]
model:
  hidden: [64, 64]
agent:
  hindsight: 4
  gamma: 0.95
  polyak: 0.995
replay:
  capacity: 1_000_000
  batch_size: 256
  warmup: 1000
  samples_per_insert: 256
optim:
  lr: 1e-3
actors:
  envs_per_thread: 1
  sync_interval: 1
eval:
  episodes: 20
  envs: 1
