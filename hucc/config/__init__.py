"""A run's whole config, the checks that its parts are compatible, and its memory estimate.

Importing this package does not import torch, so the configs of a large sweep are checked quickly.
"""

from hucc.config.run import Config, ConfigLike, parse_config

__all__ = ["Config", "ConfigLike", "parse_config"]
