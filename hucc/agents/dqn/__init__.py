"""DQN (Mnih et al., 2015), with the networks and the update of Ape-X."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
