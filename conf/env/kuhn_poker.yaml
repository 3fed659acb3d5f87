# A compiled env that matches OpenSpiel's Kuhn poker.
kind: kuhn_poker
wrappers: []
eval: {}
