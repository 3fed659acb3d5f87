defaults:
  - _self_
  - override /replay@_global_.replay: dqn
  - override /optim@_global_.optim: dqn

kind: dqn
gamma: 0.99
n_step: 1
double: false
dueling: false
loss: null           # huber or squared; null is the learner's own, which is squared
target_interval: 50  # updates between copies to the target network
epsilon: {kind: linear, values: [1, 0.05], at: [0, 0.5]}  # a number or a schedule, for all envs
eval_epsilon: 0      # the chance of a random action in evaluations and in load_policy
hindsight: 0         # relabelled goals for each real one, on an env with compute_reward
augment:             # of the images in each batch
  shift: 0           # moves each by up to this many pixels
  intensity: 0       # varies its brightness by this share

critic_head: scalar     # or categorical (C51), or quantile (QR-DQN)
atoms: 51               # the outputs for each action of a categorical or quantile head
value_range: [-10, 10]  # the returns that a categorical head covers

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
