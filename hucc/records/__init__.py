"""What a run tells of itself: metrics, timings, videos and the terminal's display."""
