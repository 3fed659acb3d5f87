# The default of agent=xqc. The rate falls over a million steps, also in a shorter run.
defaults:
  - td3
  - _self_

lr_schedule: {kind: linear, values: [1, 0.1], at: [0, 1_000_000]}
