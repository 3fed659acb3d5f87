# The default of agent=td3.
defaults:
  - mlp
  - _self_

hidden: [256, 256]
