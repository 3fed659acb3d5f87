# @package _global_
# PPO for Gymnasium's MuJoCo tasks, with rollouts of 2,048 steps.
defaults:
  - override /env: mujoco
  - override /agent: ppo

max_steps: 1_000_000
env:
  wrappers: [normalize]
agent:
  steps: 256
  minibatches: 32
  epochs: 10
  entropy_weight: 0
  value_weight: 0.25
  recompute_advantages: true
  initial_log_std: -0.5
optim:
  lr: 3e-4
actors:
  envs_per_thread: 8
eval:
  interval: 100_000
log:
  interval: 10_000
