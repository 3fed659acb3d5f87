# The default of agent=ppo.
defaults:
  - adam
  - _self_

lr: 2.5e-4
lr_schedule: {kind: linear, values: [1, 0], at: null}
eps: 1e-5
max_grad_norm: 0.5
