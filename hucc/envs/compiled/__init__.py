"""The envs of the core's own."""
