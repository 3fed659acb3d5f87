"""The files of run folders and sweep folders, including a sweep's frozen code."""
