"""R2D2 (Kapturowski et al., 2019): recurrent Ape-X, for one player or for a team."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.r2d2.agent import R2d2
    from hucc.agents.r2d2.config import R2d2Config
    from hucc.agents.r2d2.learner import R2d2Learner

__all__ = ["R2d2", "R2d2Config", "R2d2Learner"]
__getattr__ = lazy_names(
    __name__, {"agent": ["R2d2"], "config": ["R2d2Config"], "learner": ["R2d2Learner"]}
)
