# `model` is the torso under the LSTM. It has Ape-X's keys too, and a replay item is a sequence.
defaults:
  - apex
  - _self_

kind: r2d2
target_interval: 10
epsilon_rungs: null  # with N, each player draws one of a ladder of N epsilons for each episode
lstm_width: 64
lstm_layers: 1
length: 8            # steps that an item trains on
burn_in: 4           # steps before those, which only warm the state up
stored_state: true   # an item starts from the actor's state; false starts it from zero
priority_max: 0.9    # the largest error's share of a priority; the mean error has the rest
rescale: true        # values are h(return)
vdn: true            # a team's Q-values are summed; false gives each player items of its own (IQL)
aux_weight: 0        # of the loss for guessing whether one's own cards can be played
