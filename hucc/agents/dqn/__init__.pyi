from .agent import Dqn as Dqn
from .config import DqnConfig as DqnConfig
from .learner import DqnLearner as DqnLearner
