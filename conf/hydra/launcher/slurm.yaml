# Submits a sweep to SLURM and returns. Each job's CPUs, GPUs and memory are estimated from the
# configs of its runs.
defaults:
  - hucc_slurm
