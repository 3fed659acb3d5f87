"""Hydra finds the launchers `hucc_local` and `hucc_slurm`, and the sweeper `hucc`, here."""
