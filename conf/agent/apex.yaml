kind: apex
gamma: 0.99
n_step: 3
double: true
dueling: true
target_interval: 50  # updates between copies to the target network
epsilon: 0.4         # env i of N explores with epsilon^(1 + epsilon_spread * i / (N - 1))
epsilon_spread: 7
