# @package _global_
# HSD-3 on the hurdles, with the paper's settings. Set agent.skills to a run of walker_pretrain.
defaults:
  - override /env: bisk
  - override /model: d2rl
  - override /agent: hsd3
  - override /replay: uniform

max_steps: 5_000_000
replay:
  capacity: 1_000_000
  samples_per_insert: 256
optim:
  lr: 3e-4
  max_grad_norm: null
  hi:
    q: {lr: 1e-4}
actors:
  envs_per_thread: 1
eval:
  interval: 50_000
