"""Vector envs: compiled, Gymnasium's, and those of other engines; and their wrappers."""
