"""Basics for all other packages: errors, config types, spaces, seeding, devices and array files."""
