# Any Gymnasium env.
kind: gym
id: ???                  # such as Acrobot-v1, or module:ID to import the module that registers it
args: {}                 # for gymnasium.make, such as +env.args.is_slippery=false
max_episode_steps: null  # null keeps the env's own limit
wrappers: []             # such as [{kind: ClipReward, max_reward: 1}]; a kind may be module:Class
workers: 0               # processes for each actor thread; 0 steps the envs in this process
