kind: sgd
lr: 0.02
momentum: 0.9
weight_decay: 1e-4
max_grad_norm: 5     # null leaves gradients unclipped
lr_schedule: 1       # a factor on lr, such as {kind:cosine,values:[1,0]}
lr_ramp: 0           # updates over which the learning rate warms up from zero
lr_drops: []         # updates after which the learning rate is multiplied by lr_drop_factor
lr_drop_factor: 0.1
