"""Actors that run on Ray's workers, as the learner's process sees them."""
