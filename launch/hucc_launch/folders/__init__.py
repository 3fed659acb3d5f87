"""The files of run folders."""
