from .agent import Td3 as Td3
from .config import Td3Config as Td3Config
from .learner import Td3Learner as Td3Learner
