from .agent import R2d2 as R2d2
from .config import R2d2Config as R2d2Config
from .learner import R2d2Learner as R2d2Learner
