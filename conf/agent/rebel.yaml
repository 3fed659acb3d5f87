# Self-play with search, for liars_dice and kuhn_poker. A step is an example: two for each subgame.
kind: rebel
solver: cfr            # linear CFR, or fp: linear fictitious play
iterations: 128        # of each subgame; the players take turns
eval_iterations: null  # in evaluation and load_policy; null takes `iterations`
depth: 2               # actions from a subgame's root to its leaves
exploration: 0.25      # the chance that one player of a subgame acts at random
policy_network: false  # also learns the strategies that search finds
policy_bits: 8         # or 32: how its replay stores a probability
policy_capacity: null  # of that replay; null takes replay.capacity
