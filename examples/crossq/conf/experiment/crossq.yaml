# @package _global_
# CrossQ with its published settings. Give it an env.
defaults:
  - override /agent: sac
  - override /model: null
  - override /replay: td3
  - override /optim: td3
  - override /actors: td3

max_steps: 1_000_000
model:
  kind: crossq:Network
  hidden: [256, 256]
  warmup: 100_000  # a layer's batches before it corrects their statistics
  q:
    hidden: [2048, 2048]
agent:
  learner: crossq:CrossQ
  joint_batch: true  # so that the policy's loss uses the critics' running statistics
  policy_delay: 3
  temperature: 1
  temperature_lr: 1e-3
  log_std_range: [-20, 2]
  random_steps: 5000
replay:
  warmup: 5000
optim:
  lr: 1e-3
  betas: [0.5, 0.999]
