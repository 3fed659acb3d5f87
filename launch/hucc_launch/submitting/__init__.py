"""Submits planned runs to a scheduler, and waits for, cancels or retries them."""
