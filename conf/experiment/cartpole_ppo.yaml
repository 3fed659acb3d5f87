# @package _global_
# PPO on the compiled CartPole.
defaults:
  - override /agent: ppo

max_steps: 200_000
optim:
  lr: 1e-3
eval:
  episodes: 100
  envs: 100
