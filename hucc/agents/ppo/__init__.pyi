from .agent import Ppo as Ppo
from .config import PpoConfig as PpoConfig
from .learner import PpoLearner as PpoLearner
