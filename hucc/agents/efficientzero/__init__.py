"""EfficientZero (Ye et al., 2021): a sample-efficient variant of MuZero."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
