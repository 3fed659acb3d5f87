kind: hsd3
skills: null          # a run of agent=skills, or one of its checkpoints
goals: null           # taken from that run, as model.lo is
subset: null          # null learns to choose; `all`, or groups such as [x,z], fixes one (SD)
interval: 5           # steps between decisions
gamma: 0.99
polyak: 0.995         # the share of themselves that the target critics keep at an update
temperature: 1        # every one, at the start
temperature_lr: 1e-4
target_entropy: -1    # for each feature of a goal
subset_entropy: 0.5   # the target for the choice of subset, as a share of the most there can be
action_limit: 1       # taken from the skills' run
