"""Data-parallel training: several learner processes, called ranks, that share one run."""
