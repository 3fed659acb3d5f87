# @package _global_
# Finds the target behind the enclosure. Set agent.skills to a run of pointmass_pretrain.
defaults:
  - override /env: pointmass
  - override /agent: hsd3

max_steps: 220_000
agent:
  polyak: 0.98
  temperature: 0.01
  temperature_lr: 1e-4
replay:
  capacity: 250_000
  warmup: 75_000
optim:
  lr: 2e-3
  max_grad_norm: null
actors:
  envs_per_thread: 50
eval:
  interval: 20_000
  episodes: 100
  envs: 100
log:
  interval: 10_000
