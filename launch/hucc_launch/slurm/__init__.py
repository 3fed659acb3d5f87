"""All of the launcher's SLURM-specific code."""
