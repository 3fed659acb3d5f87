# The bipedal-skills tasks. Needs the extra `bisk`.
kind: bisk
id: BiskHurdles-v1       # or Limbo, HurdlesLimbo, Stairs, Gaps, GoalWall, PoleBalance; null is flat ground
robot: Walker
args: {}                 # for the task, such as +env.args.max_height=0.2
max_episode_steps: null  # null keeps the task's own limit
workers: 0               # processes for each actor thread; 0 steps the envs in this process
wrappers: []
eval: {}
