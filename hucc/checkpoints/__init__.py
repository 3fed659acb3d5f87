"""Writing and reading checkpoints, the replay's files, and other runs' weights."""
