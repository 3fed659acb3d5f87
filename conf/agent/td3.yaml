defaults:
  - _self_
  - override /model@_global_.model: td3
  - override /replay@_global_.replay: td3
  - override /optim@_global_.optim: td3
  - override /actors@_global_.actors: td3

kind: td3
gamma: 0.99             # null: 1 - 5 / the env's time limit, within [0.95, 0.995]
n_step: 1
polyak: 0.995           # the fraction of its old weights that a target network keeps per update
policy_delay: 2         # steps of the critics in an update, which has one step of the policy
noise: 0.1              # for exploration, with actions scaled to [-1, 1]; a number or a schedule
target_noise: 0.2
target_noise_clip: 0.5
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
