# Tree search in a learnt model. With model=resnet its states are planes, and otherwise vectors.
kind: efficientzero
gamma: 0.98

search: puct              # or gumbel, which suits few simulations
simulations: 16
noise_share: 0.25         # puct: of a root's prior that is Dirichlet noise
noise_alpha: 0.3
candidates: 16            # gumbel: actions that a root considers
gumbel_scale: 0.1         # gumbel: how much Q counts against the prior
gumbel_exploration: 0.4   # gumbel: the chance of acting by the visits, and not by the search's choice
temperature_drops: []     # steps after which that chance halves, or puct's temperature, from 1
random_steps: 1000        # before the first search

block: 40                 # steps of a trajectory block
pool: 1                   # blocks that an actor gathers before they go to the replay
first_priority: max       # or error: between the predicted value and the search's

unroll: 5                 # steps that the model learns to look ahead
td_steps: 5               # rewards in a value target
value_weight: 0.25
reanalyse: 0.99           # the share of policy targets that come from a new search
search_bootstrap: false   # value targets end in a search's value, not the network's
target_interval: 50       # updates between target networks; the one in use is one behind

consistency: true         # a predicted state should look like that of the real observation
consistency_weight: 2
shift: 0                  # for learning, images are moved by up to this many pixels
intensity: 0              # and their brightness is varied by this much
value_prefix: true        # an LSTM predicts sums of rewards; false predicts each reward alone
prefix_steps: 5           # after which the sum and the LSTM start again
offpolicy_correction: true  # older items take fewer rewards
offpolicy_steps: 30_000   # of age, for each reward fewer

support: 20               # h(value) is a distribution over the integers from -support to support
state_width: 32           # of a state that is a vector
lstm_width: 32
projection: [64, 64]      # the projector's layers
predictor: [32]           # the predictor's hidden layers
