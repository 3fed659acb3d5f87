# The default of agent=xqc.
defaults:
  - batch_norm_mlp
  - _self_

q:
  hidden: [512, 512, 512, 512]
