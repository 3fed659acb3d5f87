kind: mlp
hidden: [64, 64]
activation: relu   # or tanh, or gelu
layer_norm: false  # before each activation
