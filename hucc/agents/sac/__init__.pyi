from .agent import Sac as Sac
from .config import SacConfig as SacConfig
from .learner import SacLearner as SacLearner
