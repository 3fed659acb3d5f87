"""The replay: its settings, its public face, and its copy on disk."""
