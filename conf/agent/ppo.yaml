# The defaults are CleanRL's for classic control, with normalised returns and no clipping of the
# value loss. PPO has no replay, and refuses those keys.
defaults:
  - _self_
  - override /model@_global_.model: ppo
  - override /optim@_global_.optim: ppo
  - override /actors@_global_.actors: ppo

kind: ppo
gamma: 0.99
gae_lambda: 0.95
steps: 128                   # of each env in a rollout
minibatches: 4               # in an epoch; with an LSTM, it must divide the number of envs
epochs: 4
clip: 0.2                    # of the probability ratio; a number or a schedule
entropy_weight: 0.01         # a number or a schedule
value_weight: 0.5
normalize_advantages: true   # within each minibatch
normalize_returns: true      # learn values in units of the returns' root mean square
recompute_advantages: false  # before each epoch, and not just once
initial_log_std: 0           # of continuous actions, with their bounds scaled to -1 and 1
orthogonal_init: true        # false keeps the model's own initial weights
shared: null                 # one network for the policy and the value; null only with an LSTM
lstm_width: null             # adds LSTM layers after the model
lstm_layers: 1

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
