# @package _global_
# PPO on Atari, with CleanRL's settings except that the value loss is not clipped. It needs a GPU.
defaults:
  - override /env: atari
  - override /model: cnn
  - override /agent: ppo

device: cuda
max_steps: 10_000_000
agent:
  clip: 0.1
  shared: true
  normalize_returns: false
actors:
  envs_per_thread: 8
eval:
  interval: 500_000
  max_episode_steps: 27_000
log:
  interval: 10_000
