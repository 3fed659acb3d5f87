"""Ape-X (Horgan et al., 2018): DQN fed by many actors through a prioritized replay."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.apex.agent import Apex
    from hucc.agents.apex.config import ApexConfig
    from hucc.agents.apex.learner import ApexLearner

__all__ = ["Apex", "ApexConfig", "ApexLearner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Apex"], "config": ["ApexConfig"], "learner": ["ApexLearner"]}
)
