"""Other machines, which are reached with the system's ssh and rsync."""
