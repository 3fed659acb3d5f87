# Your own compiled env: a shared library that implements hucc_env.h.
kind: native
library: ???
args: {}                 # the library's numeric settings, such as +env.args.force=0.002
max_episode_steps: null  # null uses the library's limit
team: null               # true if each row of the observations and actions is a player
wrappers: []
eval: {}
