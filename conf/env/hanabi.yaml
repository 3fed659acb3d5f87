# Compiled, and equal to OpenSpiel's.
kind: hanabi
players: 2
colors: 5
ranks: 5
hand_size: null    # null deals 5, or 4 to four or five players
hints: 8
lives: 3
bomb: 0            # after the last life: 0 scores nothing, 1 keeps the score, -1 takes one off
max_moves: null    # a game that is not over by then forfeits its score
sad: false         # everyone sees the last mover's greedy move too
beliefs: false     # adds each card's chances, by hints and by the cards that are gone
other_play: false  # in each game, all players but one see the colours shuffled
wrappers: []
eval: {max_moves: null, other_play: false}
