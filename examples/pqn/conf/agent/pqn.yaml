kind: pqn:PqnConfig
gamma: 0.99
q_lambda: 0.65
epsilon: {kind: linear, values: [1, 0.05], at: [0, 0.5]}
steps: 128
minibatches: 4
epochs: 4
