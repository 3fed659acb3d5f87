"""Runs the learner's update: from a record where that is safe, and otherwise in torch."""
