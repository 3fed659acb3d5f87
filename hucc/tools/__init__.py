"""What the commands other than `train` do: benchmarks, datasets, cross-play and exports."""
