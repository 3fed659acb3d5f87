"""Sweeps for any Hydra app, on one machine or on SLURM. Imports neither hucc nor torch."""

from hucc_launch.api import log_metrics, should_stop

__all__ = ["log_metrics", "should_stop"]
