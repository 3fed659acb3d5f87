from .agent import Apex as Apex
from .config import ApexConfig as ApexConfig
from .learner import ApexLearner as ApexLearner
