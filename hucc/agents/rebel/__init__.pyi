from .agent import Rebel as Rebel
from .config import RebelConfig as RebelConfig
from .learner import RebelLearner as RebelLearner
