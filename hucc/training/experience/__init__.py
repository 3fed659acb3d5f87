"""Experience sources, which give the training loop its batches."""
