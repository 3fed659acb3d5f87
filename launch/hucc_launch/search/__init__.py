"""Decides which runs continue, based on the results so far."""
