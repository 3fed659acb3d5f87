kind: rmsprop
lr: 2.5e-4
decay: 0.95
eps: 1.5e-7
centered: true
max_grad_norm: 40    # null leaves gradients unclipped
lr_schedule: 1       # a factor on lr, such as {kind:cosine,values:[1,0]}
lr_ramp: 0           # updates over which the learning rate warms up from zero
lr_drops: []         # updates after which the learning rate is multiplied by lr_drop_factor
lr_drop_factor: 0.5
