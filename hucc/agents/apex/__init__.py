"""Ape-X (Horgan et al., 2018): DQN fed by many actors through a prioritized replay."""
