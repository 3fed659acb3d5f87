"""R2D2 (Kapturowski et al., 2019): recurrent Ape-X, for one player or for a team."""
