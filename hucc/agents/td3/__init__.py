"""TD3 (Fujimoto et al., 2018), with the critics of SAC."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.td3.agent import Td3
    from hucc.agents.td3.config import Td3Config
    from hucc.agents.td3.learner import Td3Learner

__all__ = ["Td3", "Td3Config", "Td3Learner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Td3"], "config": ["Td3Config"], "learner": ["Td3Learner"]}
)
