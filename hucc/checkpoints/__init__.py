"""Saving and loading of checkpoints and replay files, and loading of other runs' weights."""
