# An MLP in which every hidden layer sees the input too.
kind: d2rl
hidden: [256, 256, 256, 256]
activation: relu   # or tanh, or gelu
layer_norm: false  # before each activation
