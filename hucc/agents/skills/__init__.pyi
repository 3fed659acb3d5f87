from .agent import Skills as Skills
from .config import SkillsConfig as SkillsConfig
