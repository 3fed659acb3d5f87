"""ReBeL (Brown et al., 2020): self-play with search over public belief states."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.rebel.agent import Rebel
    from hucc.agents.rebel.config import RebelConfig
    from hucc.agents.rebel.learner import RebelLearner

__all__ = ["Rebel", "RebelConfig", "RebelLearner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Rebel"], "config": ["RebelConfig"], "learner": ["RebelLearner"]}
)
