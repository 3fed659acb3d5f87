kind: hsd3
skills: null          # a run or a sweep of agent=skills, or a checkpoint
goals: null           # copied from the skills run, like model.lo
subset: null          # null learns the goal subset; `all` or groups such as [x,z] fix it (SD)
interval: 5           # steps between high-level decisions
gamma: 0.99
polyak: 0.995         # the fraction of its old weights that a target critic keeps per update
temperature: 1        # the initial value of every entropy temperature
temperature_lr: 1e-4
target_entropy: -1    # per goal feature
subset_entropy: 0.5   # the target entropy of the subset choice, as a fraction of the maximum
action_limit: 1       # copied from the skills run

learner: null     # module:Class, a subclass of this agent's learner to use in its place
learner_args: {}  # values for that class's attributes, such as +agent.learner_args.tau=0.1
