# @package _global_
# DrQ(ε) on the Atari-100k benchmark (Kostrikov et al., 2020; Agarwal et al., 2021).
defaults:
  - override /env: atari
  - override /model: cnn
  - override /agent: dqn

max_steps: 100_000
env:
  id: boxing
  threads: 1
model:
  padding: same
agent:
  n_step: 10
  double: true
  dueling: true
  loss: huber
  target_interval: 1
  epsilon: {kind: linear, values: [1, 0.01], at: [1600, 6600]}
  eval_epsilon: 0.001
  augment: {shift: 4, intensity: 0.05}
replay:
  batch_size: 32
  warmup: 1600
  updates_per_step: 1
optim:
  lr: 1e-4
  eps: 1.5e-4
  max_grad_norm: null
actors:
  envs_per_thread: 1
eval:
  interval: null
  episodes: 100
