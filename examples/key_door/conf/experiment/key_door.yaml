# @package _global_
defaults:
  - override /env: key_door
  - override /model: embedding
  - override /agent: sarsa

max_steps: 50_000
optim:
  lr: 1e-3
replay:
  warmup: 5000
eval:
  interval: 2500
  episodes: 50
  envs: 50
