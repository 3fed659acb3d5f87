kind: sac
gamma: 0.99
n_step: 1
polyak: 0.98          # the share of themselves that the target critics keep at an update
temperature: 0.1      # at the start
temperature_lr: 3e-3  # 0 fixes the temperature
target_entropy: -1    # for each element of an action, as scaled to [-1, 1]
random_steps: 1000    # the run's first actions are uniform
action_limit: 1       # stands in for an infinite bound
