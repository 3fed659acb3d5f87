# A compiled env that matches OpenSpiel's Hanabi.
kind: hanabi
players: 2
colors: 5
ranks: 5
hand_size: null    # null deals 5 cards, or 4 cards with four or five players
hints: 8
lives: 3
bomb: 0            # the score on losing the last life: 0 zeroes it, 1 keeps it, -1 subtracts one
max_moves: null    # a game that is not over after this many moves loses its score
sad: false         # all players also observe the greedy move of the player who just moved
beliefs: false     # also observe each card's probabilities, given the hints and the cards used
other_play: false  # in each game, all players but one see the colours shuffled
wrappers: []
eval: {max_moves: null, other_play: false}
