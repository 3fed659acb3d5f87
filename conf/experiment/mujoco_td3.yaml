# @package _global_
# TD3 for Gymnasium's MuJoCo tasks, with the standard settings.
defaults:
  - override /env: mujoco
  - override /agent: td3

max_steps: 1_000_000
agent:
  random_steps: 25_000
replay:
  warmup: 25_000
eval:
  interval: 25_000
