"""Policies that act with trained weights, and their scoring."""
