# Pre-trains the skills that agent=hsd3 needs. This agent also has all of SAC's keys.
defaults:
  - sac
  - _self_

kind: skills
goals:
  # The groups of features in `_goal_space`, in order, such as [{name: x, ranges: [[-3, 3]],
  # relative: true}].
  groups: []
  unseen: []               # indices of `observation` that are hidden from skills, such as x
goal_steps: 72             # steps after which an unreached goal is abandoned
tolerance: 0.1             # a goal is reached within this distance, with ranges scaled to [-1, 1]
action_cost: 0.001         # the reward is reduced by this times the action's squared norm
# The number of steps after which goals may combine one more group. 0 allows all subsets at once.
curriculum_steps: 100_000
