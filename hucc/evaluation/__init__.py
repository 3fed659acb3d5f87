"""Policies that act with trained weights, their evaluation, and videos of their episodes."""
