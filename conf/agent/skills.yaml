# Pre-trains the skills that agent=hsd3 needs. It has SAC's keys too.
defaults:
  - sac
  - _self_

kind: skills
goals:
  groups: []               # `_goal_space`, in order: [{name: x, ranges: [[-3, 3]], relative: true}]
  unseen: []               # elements of `observation` that skills don't see, such as a position
goal_steps: 72             # a goal is given up after these
tolerance: 0.1             # and reached within this distance, with every range scaled to [-1, 1]
action_cost: 0.001         # times an action's squared length
curriculum_steps: 100_000  # subsets of one more group are admitted after each; 0 admits all
