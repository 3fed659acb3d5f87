# XQC is SAC with these settings. sac.yaml explains the keys.
defaults:
  - sac
  - _self_
  - override /model@_global_.model: xqc
  - override /replay@_global_.replay: xqc
  - override /optim@_global_.optim: xqc
  - override /actors@_global_.actors: td3

kind: xqc
gamma: null
polyak: 0.995
policy_delay: 3
critic_head: categorical
joint_batch: true
scale_rewards: true
temperature: 0.01
temperature_lr: 3e-4
temperature_lr_schedule: {kind: linear, values: [1, 0.1], at: [0, 1_000_000]}
target_entropy: -0.5
log_std_range: [-10, 2]
random_steps: 5000
