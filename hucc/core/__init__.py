"""What every other folder uses: errors, config types, spaces, seeding, devices and array files."""
