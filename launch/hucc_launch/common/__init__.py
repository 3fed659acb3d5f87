"""Shared helpers: errors, safe file writes, signals, text and the machine's limits."""
