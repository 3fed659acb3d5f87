kind: adam
lr: 4e-3
betas: [0.9, 0.999]
eps: 1e-8
weight_decay: 0
max_grad_norm: 10  # null leaves gradients unclipped
