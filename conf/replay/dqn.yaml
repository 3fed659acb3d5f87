# The default of agent=dqn: an update for every four steps.
defaults:
  - uniform
  - _self_

batch_size: 128
samples_per_insert: 32
