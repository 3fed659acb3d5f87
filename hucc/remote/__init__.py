"""Actors on Ray's workers, as the learner sees them. hucc/remote_worker.py is the far end."""
