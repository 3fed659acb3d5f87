kind: sarsa:SarsaConfig
gamma: 0.95
temperature: 0.02
target_interval: 10
