"""Proximal policy optimization (Schulman et al., 2017)."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.ppo.agent import Ppo
    from hucc.agents.ppo.config import PpoConfig
    from hucc.agents.ppo.learner import PpoLearner

__all__ = ["Ppo", "PpoConfig", "PpoLearner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Ppo"], "config": ["PpoConfig"], "learner": ["PpoLearner"]}
)
