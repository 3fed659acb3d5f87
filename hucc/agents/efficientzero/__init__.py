"""EfficientZero (Ye et al., 2021): MuZero that learns from little data."""
