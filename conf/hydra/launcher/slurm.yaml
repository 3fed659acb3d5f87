# Submits a sweep to SLURM, and returns. Each job's CPUs, GPUs and memory follow its runs' configs.
defaults:
  - hucc_slurm
