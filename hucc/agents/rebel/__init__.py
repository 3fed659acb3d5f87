"""ReBeL (Brown et al., 2020): self-play with search over public belief states."""
