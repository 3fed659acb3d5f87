"""Tells Hydra 1.3 from 1.4."""

from typing import Any

import hydra

IS_1_3 = hydra.__version__.startswith("1.3.")


def version_base(base: str = "1.3") -> dict[str, Any]:
    """Returns the keyword for `hydra.main` and `initialize`. 1.3 needs it, and 1.4 warns of it."""
    return {"version_base": base} if IS_1_3 else {}
