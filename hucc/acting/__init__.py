"""The actor threads, and how they run the model."""
