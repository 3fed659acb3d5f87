from .agent import EfficientZero as EfficientZero
from .config import EfficientZeroConfig as EfficientZeroConfig
from .learner import EfficientZeroLearner as EfficientZeroLearner
