# R2D2 also has all of Ape-X's keys. `model` is the torso that feeds the LSTM, and a replay item is
# a sequence.
defaults:
  - apex
  - _self_

kind: r2d2
target_interval: 10
epsilon_rungs: null  # if N, each player draws one of N fixed epsilons for each episode
lstm_width: 64
lstm_layers: 1
length: 8            # steps that an item trains on
burn_in: 4           # earlier steps that only warm up the LSTM state
stored_state: true   # an item starts from the actor's state; false starts it from zero
priority_max: 0.9    # priority = this * largest error + (1 - this) * mean error
rescale: true        # learn the rescaled value h(return)
team: true           # false refuses an env that is a team, such as one with env.team=true
vdn: true            # sum a team's Q-values; false gives each player separate items (IQL)
aux_weight: 0        # weight of the loss for predicting whether a player's cards are playable
