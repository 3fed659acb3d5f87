"""The code behind commands other than `train`: benchmarks, datasets, cross-play and exports."""
