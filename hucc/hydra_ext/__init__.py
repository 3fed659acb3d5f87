"""The Hydra integration: config composition, patches to Hydra, and the rules for sweeps."""
