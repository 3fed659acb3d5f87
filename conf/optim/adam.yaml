kind: adam
lr: 4e-3
betas: [0.9, 0.999]
eps: 1e-8
weight_decay: 0
max_grad_norm: 10    # null leaves gradients unclipped
lr_schedule: 1       # a factor on lr, such as {kind:cosine,values:[1,0]}
lr_ramp: 0           # updates over which the learning rate warms up from zero
lr_drops: []         # updates after which the learning rate is multiplied by lr_drop_factor
lr_drop_factor: 0.5
