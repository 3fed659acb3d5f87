"""All that knows Hydra: config composition, patches to Hydra, and the rules for sweeps."""
