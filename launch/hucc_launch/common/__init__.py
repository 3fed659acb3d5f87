"""What every other folder uses: errors, safe file writes, signals, text and the machine's limits."""
