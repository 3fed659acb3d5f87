# @package _global_
# Skills for the Walker, sized for a CPU. walker_pretrain_paper has the paper's sizes.
defaults:
  - override /env: bisk
  - override /model: d2rl
  - override /agent: skills
  - override /replay: uniform

max_steps: 10_000_000
env:
  id: null
  max_episode_steps: 7200  # at least 100 goals
model:
  hidden: [256, 256]
agent:
  gamma: 0.986  # 1 - 1/72
  polyak: 0.99
  temperature: 0.01
  temperature_lr: 1e-3
  random_steps: 10_000
  goals:
    unseen: [1]  # the torso's x
    groups:
      - {name: z, ranges: [[0.95, 1.5]]}
      - {name: x, ranges: [[-3, 3]], relative: true}
      - {name: pitch, ranges: [[-1.3, 1.3]]}
      - {name: left_foot, ranges: [[-0.72, 0.99], [-1.3, 0]]}
      - {name: right_foot, ranges: [[-0.72, 0.99], [-1.3, 0]]}
replay:
  capacity: 3_000_000
  warmup: 10_000
  samples_per_insert: 32
optim:
  lr: 1e-3
  max_grad_norm: null
actors:
  envs_per_thread: 20
eval:
  interval: 50_000
  episodes: 400
  envs: 20
log:
  interval: 10_000
