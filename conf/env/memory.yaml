# A compiled env. It shows a cue at the first step, and later rewards the matching action with 1.
kind: memory
cues: 4
delay: 20  # steps from the cue to the question
wrappers: []
eval: {}
