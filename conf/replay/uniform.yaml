defaults:
  - prioritized
  - _self_

alpha: 0
beta: 0
