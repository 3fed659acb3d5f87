# Compiled. Shows a cue at the first step, and later pays 1 for the action that names it.
kind: memory
cues: 4
delay: 20  # steps from the cue to the question
wrappers: []
eval: {}
