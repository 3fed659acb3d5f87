# Runs a sweep on this machine, and waits for it.
defaults:
  - hucc_local
