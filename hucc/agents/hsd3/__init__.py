"""HSD-3 (Gehring et al., 2021): picks a goal-space subset and a goal for a frozen skill policy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
