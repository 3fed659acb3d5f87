"""ReBeL (Brown et al., 2020): self-play with search over public belief states."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
