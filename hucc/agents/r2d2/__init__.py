"""R2D2 (Kapturowski et al., 2019): recurrent Ape-X, for one player or for a team."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
