"""The algorithms, one per folder. Each implements the interface in `base`."""
