kind: mlp
hidden: [64, 64]
activation: relu  # or tanh
