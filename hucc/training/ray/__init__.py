"""The learner's side of actors that run on Ray workers."""
