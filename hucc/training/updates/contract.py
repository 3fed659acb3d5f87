"""A cheap check of `capturable`: a record cannot repeat a change to a Python value."""

import random
import zlib
from collections.abc import Collection, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hucc.agents.attributes import COLLECTIONS, Attributes, has_state, is_data, state_of
from hucc.capture.sources import file_of, is_users, owner_of, users_classes
from hucc.models.plain_attributes import plain_numbers
from hucc.training.experience.source import ShouldCancel
from hucc.training.parts import TrainingSetup


class PythonValues:
    """Notes the values that some users' code may change, before it runs. It pauses the source."""

    def __init__(
        self,
        setup: TrainingSetup,
        user_code: Mapping[CodeType, dict[str, Any]],
        should_cancel: ShouldCancel,
        is_rehearsal: bool,
    ) -> None:
        self._setup, self._user_code, self._is_rehearsal = setup, user_code, is_rehearsal
        # While actors run, an env's code could change the values that are compared here.
        self._checks = bool(user_code) and setup.source.pause(should_cancel)
        self._before = self._describe()

    def change(self) -> str | None:
        """Returns a clause about the first value that has changed since."""
        name = first_change(self._before, self._describe())
        return name and (
            f"it changes {name} in Python. Keep such a value in a tensor, change it in an action "
            "of `every`, or give a learning rate its schedule under `optim`"
        )

    def _describe(self) -> dict[str, Any]:
        if not self._checks:
            return {}
        # Another thread, such as the videos', may draw from these. That must not fail the run.
        generators = {} if self._is_rehearsal else global_generators()
        return python_values(self._setup, self._user_code) | generators


def python_values(
    setup: TrainingSetup, user_code: Mapping[CodeType, dict[str, Any]]
) -> dict[str, Any]:
    """Describes, by name, the values that this code is most likely to change.

    Those are the attributes of the learner, its classes, its agent and its networks, the global
    variables that the code names, and what any of these hold. Actors must be paused.
    """
    named = {name for code in user_code for name in code.co_names}
    roots = {f"learner.{name}": value for name, value in vars(setup.learner).items()}
    for code, variables in user_code.items():
        roots |= {name: variables[name] for name in code.co_names if name in variables}
    roots |= {cls.__name__: cls for cls in users_classes(setup.learner)}
    roots = {name: _variables(value, named) or value for name, value in roots.items()}
    modules = setup.named_modules()
    parts = {name: each for name, each in modules.items() if users_classes(each)}
    data = {
        name: {key: value for key, value in vars(part).items() if is_data(value)}
        for name, part in (parts | {"agent": setup.agent}).items()
    }
    attributes = Attributes({"optimizers": setup.optimizers} | roots | data)
    values = {name: _describe(value) for name, value in attributes.of_type(object).items()}
    # An iterator's position cannot be read, so one that the code names counts as changed.
    iterators = (".".join(path) for path in attributes.iterators)
    used = {name: object() for name in iterators if name.rpartition(".")[2] in named}
    return values | plain_numbers(modules) | used


def _variables(value: Any, named: Collection[str]) -> dict[str, Any]:
    """Returns what a user's Python module, class or function holds, and otherwise nothing."""
    if isinstance(value, ModuleType | type):
        file = file_of(value) if isinstance(value, type) else vars(value).get("__file__")
        if file and owner_of(file) == "user":
            return {name: each for name, each in vars(value).items() if name in named}
    elif isinstance(value, FunctionType) and is_users(value):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells if _is_filled(cell)}
        return vars(value) | closure | {"defaults": value.__defaults__}
    return {}


def _is_filled(cell: CellType) -> bool:
    return cell != CellType()  # comparing with an empty cell does not compare the contents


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
