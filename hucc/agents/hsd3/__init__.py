"""HSD-3 (Gehring et al., 2021): picks a goal-space subset and a goal for a frozen skill policy."""
