# @package _global_
# XQC for Gymnasium's MuJoCo tasks, with the paper's settings.
defaults:
  - override /env: mujoco
  - override /agent: xqc

max_steps: 1_000_000
eval:
  interval: 25_000
