"""EfficientZero (Ye et al., 2021): a sample-efficient variant of MuZero."""
