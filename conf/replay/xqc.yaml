# The default of agent=xqc.
defaults:
  - td3
  - _self_

warmup: 5000
samples_per_insert: null
updates_per_step: 2
