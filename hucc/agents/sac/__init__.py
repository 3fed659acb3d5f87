"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
