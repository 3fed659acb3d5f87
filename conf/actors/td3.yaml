# The default of agent=td3.
envs_per_thread: 1
sync_interval: 1
