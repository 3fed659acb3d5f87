# @package _global_
# PPO at the sizes of its speed benchmark.
defaults:
  - override /agent: ppo

max_steps: 2_097_152
agent:
  steps: 64
optim:
  lr: 2e-3
actors:
  envs_per_thread: 64
eval:
  interval: null
log:
  interval: 65_536
