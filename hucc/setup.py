"""Builds the parts of a run without starting it. The code is in `hucc.training`."""

from hucc.training.building import setup_training
from hucc.training.setup import TrainingSetup

__all__ = ["TrainingSetup", "setup_training"]
