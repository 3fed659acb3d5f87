# @package _global_
# Solves CartPole in seconds on a laptop.
defaults:
  - override /env: cartpole
  - override /agent: apex

max_steps: 300_000
stop_at_return: 500
eval:
  interval: 2000
  episodes: 100
  envs: 100
