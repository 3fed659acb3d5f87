"""Actors on Ray's workers, as the learner sees them. worker.py is the far end."""
