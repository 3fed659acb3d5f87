"""Ape-X (Horgan et al., 2018): DQN fed by many actors through a prioritized replay."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
