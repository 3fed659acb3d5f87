# The default of agent=ppo.
defaults:
  - mlp
  - _self_

activation: tanh
