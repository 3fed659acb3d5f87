"""A training run: its setup, its loop, and where its batches come from."""
