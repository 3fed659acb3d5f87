# @package _global_
# The non-hierarchical baseline of the HSD-3 paper, with the paper's settings.
defaults:
  - override /env: bisk
  - override /model: d2rl
  - override /agent: sac
  - override /replay: uniform

max_steps: 5_000_000
agent:
  polyak: 0.995
  temperature_lr: 1e-4
replay:
  capacity: 1_000_000
  samples_per_insert: 256
optim:
  lr: 3e-4
  max_grad_norm: null
actors:
  envs_per_thread: 1
eval:
  interval: 50_000
