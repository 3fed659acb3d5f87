kind: sac
gamma: 0.99
n_step: 1
polyak: 0.98          # the fraction of its old weights that a target critic keeps per update
temperature: 0.1      # the initial entropy temperature
temperature_lr: 3e-3  # 0 fixes the temperature
target_entropy: -1    # per action dimension, with actions scaled to [-1, 1]
random_steps: 1000    # initial steps with uniformly random actions
action_limit: 1       # replaces an infinite bound of the action space

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
