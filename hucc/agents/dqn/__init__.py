"""DQN (Mnih et al., 2015), with the networks and the update of Ape-X."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.dqn.agent import Dqn
    from hucc.agents.dqn.config import DqnConfig
    from hucc.agents.dqn.learner import DqnLearner

__all__ = ["Dqn", "DqnConfig", "DqnLearner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Dqn"], "config": ["DqnConfig"], "learner": ["DqnLearner"]}
)
