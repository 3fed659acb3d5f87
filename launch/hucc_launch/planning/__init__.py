"""Turns a command line into runs: expands the sweep, composes configs and sizes the jobs."""
