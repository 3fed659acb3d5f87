"""Makes the config groups importable, so that Hydra finds them in an installed package."""
