"""HSD-3 (Gehring et al., 2021): picks a goal-space subset and a goal for a frozen skill policy."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.hsd3.agent import Hsd3
    from hucc.agents.hsd3.config import Hsd3Config
    from hucc.agents.hsd3.learner import Hsd3Learner

__all__ = ["Hsd3", "Hsd3Config", "Hsd3Learner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["Hsd3"], "config": ["Hsd3Config"], "learner": ["Hsd3Learner"]}
)
