# The default of agent=td3: one batch for each step.
defaults:
  - uniform
  - _self_

capacity: 1_000_000
samples_per_insert: 256
