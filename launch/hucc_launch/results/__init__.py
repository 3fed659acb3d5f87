"""Reads run folders: the state of each run, and the report that ranks a sweep's configs."""
