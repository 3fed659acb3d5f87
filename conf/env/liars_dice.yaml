# A compiled env that matches OpenSpiel's Liar's Dice. The highest face is wild.
kind: liars_dice
dice: 1   # dice per player
faces: 4
wrappers: []
eval: {}
