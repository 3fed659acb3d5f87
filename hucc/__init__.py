"""Reinforcement-learning experiments on a compiled actor core.

`__init__.pyi` lists the public names. Each is imported on first use, so that checking a config or
reading a sweep does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
