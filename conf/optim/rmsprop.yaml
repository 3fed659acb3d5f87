kind: rmsprop
lr: 2.5e-4
decay: 0.95
eps: 1.5e-7
centered: true
max_grad_norm: 40  # null leaves gradients unclipped
