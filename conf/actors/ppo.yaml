# The default of agent=ppo.
envs_per_thread: 4
