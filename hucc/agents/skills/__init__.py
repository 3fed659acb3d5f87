"""HSD-3's pre-training: SAC, on the task of reaching goals in subsets of a goal space."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
