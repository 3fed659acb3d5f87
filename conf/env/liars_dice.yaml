# Compiled, and equal to OpenSpiel's. The highest face is wild.
kind: liars_dice
dice: 1   # of each player
faces: 4
wrappers: []
eval: {}
