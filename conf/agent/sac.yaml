kind: sac
gamma: 0.99             # null: 1 - 5 / the env's time limit, within [0.95, 0.995]
n_step: 1
polyak: 0.98            # the fraction of its old weights that a target critic keeps per step
policy_delay: 1         # steps of the critics in an update, which has one step of the policy
temperature: 0.1        # the initial entropy temperature
temperature_lr: 3e-3    # 0 fixes the temperature
temperature_lr_schedule: 1  # a factor on that rate, like optim.lr_schedule
target_entropy: -1      # per action dimension, with actions scaled to [-1, 1]
log_std_range: [-5, 2]  # bounds the logarithm of the policy's standard deviation
random_steps: 1000      # initial steps with uniformly random actions
action_limit: 1         # replaces an infinite bound of the action space

critics: 2
critic_head: scalar     # or categorical, or quantile
atoms: 101              # the outputs of a categorical or quantile critic
value_range: [-5, 5]    # the returns that a categorical critic covers; this suits scale_rewards
joint_batch: false      # for BatchNorm: the critics take (s, a) and (s', a') as one batch
scale_rewards: false    # divides rewards by the running deviation of the discounted return
hindsight: 0            # relabelled goals for each real one, on an env with compute_reward
augment:                # of the images in each batch
  shift: 0              # moves each by up to this many pixels
  intensity: 0          # varies its brightness by this share

encoder_width: null     # such as 50, for an encoder that the policy and the critics share
encoder_loss: critics   # the loss that trains it; or policy, both, or none for a loss of your own

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
