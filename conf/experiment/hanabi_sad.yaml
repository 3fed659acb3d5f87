# @package _global_
# SAD with VDN for two players, with the paper's settings and a replay of 11 GB. It needs a GPU. For
# the variants, set agent.aux_weight=0.25, env.other_play=true, env.sad=false or agent.vdn=false.
defaults:
  - override /env: hanabi
  - override /agent: r2d2

device: cuda
max_steps: 10_000_000_000
env:
  max_moves: 80
  sad: true
  beliefs: true
model:
  hidden: []
agent:
  gamma: 0.999
  n_step: 3
  target_interval: 2500
  epsilon: 0.1
  epsilon_spread: 7
  epsilon_rungs: 80
  lstm_width: 512
  lstm_layers: 2
  length: 80
  burn_in: 0
  stored_state: false
  rescale: false
replay:
  capacity: 131_072
  batch_size: 128
  warmup: 10_000
  samples_per_insert: 4
  alpha: 0.9
  beta: 0.6
optim:
  lr: 6.25e-5
  eps: 1.5e-5
  max_grad_norm: 5
actors:
  threads: 2
  envs_per_thread: 96
  sync_interval: 10
eval:
  interval: 1_000_000
  episodes: 1000
  envs: 1000
log:
  interval: 100_000
