"""EfficientZero (Ye et al., 2021): a sample-efficient variant of MuZero."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.efficientzero.agent import EfficientZero
    from hucc.agents.efficientzero.config import EfficientZeroConfig
    from hucc.agents.efficientzero.learner import EfficientZeroLearner

__all__ = ["EfficientZero", "EfficientZeroConfig", "EfficientZeroLearner"]
__getattr__ = lazy_names(
    __name__,
    {
        "agent": ["EfficientZero"],
        "config": ["EfficientZeroConfig"],
        "learner": ["EfficientZeroLearner"],
    },
)
