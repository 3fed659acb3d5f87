"""Vector envs (compiled, Gymnasium's and other engines'), and their wrappers."""
