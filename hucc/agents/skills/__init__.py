"""HSD-3's pre-training: SAC, on the task of reaching goals in subsets of a goal space."""

from typing import TYPE_CHECKING

from hucc.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from hucc.agents.skills.agent import Skills
    from hucc.agents.skills.config import SkillsConfig

__all__ = ["Skills", "SkillsConfig"]
__getattr__ = lazy_names(__name__, {"agent": ["Skills"], "config": ["SkillsConfig"]})
