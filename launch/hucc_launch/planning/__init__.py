"""From a command line to run folders: shapes, configs, identity and frozen code."""
