# Compiled, and equal to OpenSpiel's.
kind: kuhn_poker
wrappers: []
eval: {}
