"""A folder an algorithm, behind the interface in `base`."""
