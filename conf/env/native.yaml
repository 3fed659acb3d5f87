# A compiled env of your own: a shared library that follows hucc_env.h.
kind: native
library: ???
args: {}                 # its settings, which are numbers, such as +env.args.force=0.002
max_episode_steps: null  # null takes the library's
wrappers: []
eval: {}
