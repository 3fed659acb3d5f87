# Tree search in a learnt model. Latent states are feature maps with model=resnet, otherwise
# vectors.
kind: efficientzero
gamma: 0.98

search: puct              # or gumbel, which suits few simulations
simulations: 16
noise_share: 0.25         # puct: the fraction of the root's prior that is Dirichlet noise
noise_alpha: 0.3
candidates: 16            # gumbel: the number of actions considered at the root
gumbel_scale: 0.1         # gumbel: the weight of Q relative to the prior
gumbel_exploration: 0.4   # gumbel: the chance of sampling the action from the visit counts
# Environment steps at which exploration halves. For gumbel that is gumbel_exploration, and for puct
# it is the temperature, which starts at 1.
temperature_drops: []
random_steps: 1000        # steps with random actions before the first search

block: 40                 # steps per trajectory block
pool: 1                   # blocks that an actor gathers before they go to the replay
first_priority: max       # a new item's priority; or error: |predicted value - search value|

unroll: 5                 # steps for which the model is unrolled in training
td_steps: 5               # rewards in a value target
value_weight: 0.25
reanalyse: 0.99           # the share of policy targets that come from a new search
search_bootstrap: false   # bootstrap value targets from a search instead of the value network
target_interval: 50       # updates between target copies; targets use the second-newest copy

consistency: true         # train predicted states to match the encoded real observations
consistency_weight: 2
shift: 0                  # augmentation: shift images by up to this many pixels
intensity: 0              # augmentation: vary the brightness of images by this much
value_prefix: true        # an LSTM predicts sums of rewards; false predicts each reward alone
prefix_steps: 5           # steps after which the reward sum and the LSTM are reset
offpolicy_correction: true  # the value targets of older items use fewer rewards
offpolicy_steps: 30_000   # a value target uses one reward fewer per this many steps of age

support: 20               # the rescaled value is a distribution over the integers in +-support
state_width: 32           # the size of the latent state, if it is a vector
lstm_width: 32
projection: [64, 64]      # the projector's layers
predictor: [32]           # the predictor's hidden layers

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
