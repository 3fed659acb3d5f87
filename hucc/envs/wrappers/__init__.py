"""Wrappers that act on a whole batch, so they work with every kind of env and `load_policy`."""
