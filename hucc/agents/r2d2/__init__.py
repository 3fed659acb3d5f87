"""R2D2 (Kapturowski et al., 2019): Ape-X with memory, for one player or for a team."""
