"""HSD-3 (Gehring et al., 2021): chooses a goal-space subset, and a goal for a frozen skill."""
