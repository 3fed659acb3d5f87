"""Checkpoints, the replay's copy on disk, and weights from other runs."""
