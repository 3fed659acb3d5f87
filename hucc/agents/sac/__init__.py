"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.sac.agent import Sac
    from hucc.agents.sac.config import SacConfig
    from hucc.agents.sac.learner import SacLearner

__all__ = ["Sac", "SacConfig", "SacLearner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Sac"], "config": ["SacConfig"], "learner": ["SacLearner"]}
)
