# The default of agent=td3.
defaults:
  - adam
  - _self_

lr: 3e-4
max_grad_norm: null
