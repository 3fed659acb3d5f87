# The bipedal-skills tasks. Needs the extra `bisk`.
kind: bisk
# Other tasks are Limbo, HurdlesLimbo, Stairs, Gaps, GoalWall and PoleBalance. null is flat ground.
id: BiskHurdles-v1
robot: Walker
args: {}                 # for the task, such as +env.args.max_height=0.2
max_episode_steps: null  # null keeps the task's own limit
workers: 0               # processes for each actor thread; 0 steps the envs in this process
info: {}                 # more keys of info to log, each by last, sum or max
wrappers: []
wrappers_end_episodes: null  # true if the task ends where a wrapper says so
eval: {}
