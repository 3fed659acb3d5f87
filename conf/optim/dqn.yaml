# The default of agent=dqn.
defaults:
  - adam
  - _self_

lr: 1e-3
