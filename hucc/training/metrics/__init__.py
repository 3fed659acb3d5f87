"""What a run reports about itself: metrics, timings, logs, videos and the terminal's display."""
