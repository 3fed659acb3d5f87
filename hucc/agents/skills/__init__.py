"""HSD-3's pre-training: SAC, on the task of reaching goals in subsets of a goal space."""
