# A compiled env: a two-step game in which signalling scores 10 and playing safe scores 8.
kind: tiny_hanabi
sad: false  # the second player sees the first one's greedy move too
wrappers: []
eval: {}
