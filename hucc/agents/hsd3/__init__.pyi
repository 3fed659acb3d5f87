from .agent import Hsd3 as Hsd3
from .config import Hsd3Config as Hsd3Config
from .learner import Hsd3Learner as Hsd3Learner
