"""Gives planned runs to a scheduler, and waits for them, cancels them or retries them."""
