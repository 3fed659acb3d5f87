"""Decides from the results so far which runs go on."""
