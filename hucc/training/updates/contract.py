"""A cheap check of `capturable`: a record cannot repeat a change to a Python value."""

import random
import zlib
from collections.abc import Mapping
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hucc.capture.sources import users_classes
from hucc.training.attributes import COLLECTIONS, Attributes, has_state, is_data, state_of
from hucc.training.setup import TrainingSetup


def python_values(
    setup: TrainingSetup, user_code: Mapping[CodeType, dict[str, Any]]
) -> dict[str, Any]:
    """Describes, by name, the values that this code is most likely to change.

    Those are the attributes of the learner, its classes and users' modules, and the global
    variables that the code names. Actors must be paused.
    """
    roots: dict[str, Any] = {"learner": vars(setup.learner), "optimizers": setup.optimizers}
    for name, module in setup.named_modules().items():
        if users_classes(module):
            roots[name] = {key: value for key, value in vars(module).items() if is_data(value)}
    for cls in users_classes(setup.learner):
        roots[cls.__name__] = {key: value for key, value in vars(cls).items() if is_data(value)}
    for code, variables in user_code.items():
        roots = {name: variables[name] for name in code.co_names if name in variables} | roots
    return {name: _describe(value) for name, value in Attributes(roots).of_type(object).items()}


def global_generators() -> dict[str, Any]:
    """Describes the global generators from which a record cannot draw."""
    return {
        "the generator of the module random": random.getstate(),
        "NumPy's global generator": _describe(np.random.get_state(legacy=False)),
    }


def first_change(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    return next((name for name in {**before, **after} if before.get(name) != after.get(name)), None)


def _describe(value: Any) -> Any:
    """A tensor's values may change, so it is described by its identity."""
    if isinstance(value, Tensor | nn.Module | torch.Generator):
        return id(value)
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, torch.optim.Optimizer):
        return _describe(value.param_groups)
    if isinstance(value, dict):
        return [*map(_describe, value.items())]
    if isinstance(value, COLLECTIONS):
        return [*map(_describe, value)]
    return _without_tensors(state_of(value)) if has_state(value) else repr(value)


def _without_tensors(state: Any) -> Any:
    """Describes a state, whose tensors may be new views at each call."""
    if isinstance(state, dict):
        return [*map(_without_tensors, state.items())]
    if isinstance(state, COLLECTIONS):
        return [*map(_without_tensors, state)]
    return None if isinstance(state, Tensor) else _describe(state)
