"""The envs that are built into hucc's C++ core."""
