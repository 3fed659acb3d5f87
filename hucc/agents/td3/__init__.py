"""TD3 (Fujimoto et al., 2018), with the critics of SAC."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
