# EnvPool's compiled envs. Needs the extra `envpool`.
kind: envpool
id: ???               # such as Acrobot-v1 or HalfCheetah-v5
args: {}              # for envpool.make, such as +env.args.max_episode_steps=100
threads: 0            # EnvPool threads per actor thread; 0 uses one per CPU
mask_from_info: null  # null obeys info["legal_action_mask"] if the env has one
team: null            # true if each row of the observations and actions is a player
info: {}              # more keys of info to log, each by last, sum or max
wrappers: []
eval: {}
