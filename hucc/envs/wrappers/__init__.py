"""Wrappers that take a whole batch, so that they serve every kind of env, and `load_policy`."""
