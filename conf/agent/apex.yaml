kind: apex
gamma: 0.99
n_step: 5
double: true
dueling: true
loss: null           # huber or squared; null is the learner's own, which is Huber
target_interval: 15  # updates between copies to the target network
epsilon: 0.4         # env i of N explores with epsilon^(1 + epsilon_spread * i / (N - 1))
epsilon_spread: 2    # the paper uses 7, with hundreds of envs
eval_epsilon: 0      # the chance of a random action in evaluations and in load_policy
augment:             # of the images in each batch
  shift: 0           # moves each by up to this many pixels
  intensity: 0       # varies its brightness by this share

critic_head: scalar     # or categorical (C51), or quantile (QR-DQN)
atoms: 51               # the outputs for each action of a categorical or quantile head
value_range: [-10, 10]  # the returns that a categorical head covers

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
