# Submits a sweep to SLURM, and returns. Each job's CPUs and GPUs follow its runs' configs.
defaults:
  - hucc_slurm
