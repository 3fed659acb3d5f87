"""Vector envs: compiled, or any of Gymnasium's."""
