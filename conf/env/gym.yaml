# Any Gymnasium env.
kind: gym
id: ???                  # such as Acrobot-v1, or module:ID to import the module that registers it
args: {}                 # for gymnasium.make, such as +env.args.is_slippery=false
max_episode_steps: null  # null keeps the env's own limit
workers: 0               # processes for each actor thread; 0 steps the envs in this process
vectorized: false        # use the env's vector_entry_point
autoreset_mode: null     # next_step, same_step or disabled, for a vector env that declares none
mask_from_info: null     # null obeys info["action_mask"] or action_masks() if the env has one
team: null               # true if each row of the observations and actions is a player
info: {}                 # more keys of info to log, each by last, sum or max: +env.info.distance=sum
wrappers: []             # such as [{kind: ClipReward, max_reward: 1}, time, normalize]
wrappers_end_episodes: null  # true if the task ends where a wrapper says so
eval: {}                 # overrides of the keys above for evaluation, such as +env.eval.args.wind=0
