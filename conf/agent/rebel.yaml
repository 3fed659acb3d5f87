# Self-play with search, for liars_dice and kuhn_poker. One step is one training example, and each
# subgame yields two.
kind: rebel
solver: cfr            # linear CFR, or fp: linear fictitious play
iterations: 128        # solver iterations per subgame; the players are updated in turn
eval_iterations: null  # iterations in evaluation and load_policy; null uses `iterations`
depth: 2               # actions from a subgame's root to its leaves
exploration: 0.25      # the chance that one player of a subgame acts at random
policy_network: false  # also train a network on the strategies that search finds
policy_bits: 8         # bits per probability in the policy replay: 8 or 32
policy_capacity: null  # the policy replay's capacity; null uses replay.capacity

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
