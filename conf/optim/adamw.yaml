defaults:
  - adam
  - _self_

kind: adamw
weight_decay: 0.01  # each step multiplies the weights by 1 - lr * weight_decay
