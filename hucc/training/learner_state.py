"""Saves and restores what a learner holds, so that it needs no `state_dict`."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hucc.core.array_files import require_savable
from hucc.core.errors import HuccError
from hucc.training.attributes import COLLECTIONS, Attributes, Path, has_state, set_state, state_of
from hucc.training.setup import TrainingSetup
from hucc_launch.interface import one_line

_COLLECTIONS = {kind.__name__: kind for kind in COLLECTIONS}


class LearnerState:
    """The learner's attributes, other than what its `state_dict` or the model already saves.

    Create it before the learner has made an update or been restored. Numbers that keep the values
    that they have then are settings. They are not saved, so a fork gets its own.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        values = {path: each.value for path, each in setup.learner_attributes().found.items()}
        self._settings = {path: _as_setting(value) for path, value in values.items()}
        self._first_arrays = {id(each): each for each in _arrays_in(list(values.values()))}
        self.state_dict({})  # so that a run which could not be saved fails before it trains

    def state_dict(self, own_state: Any) -> list[dict[str, Any]]:
        """`own_state` is what the learner's `state_dict` has returned."""
        saved = {id(memory): memory for memory in _memories_in(own_state)}
        entries = []
        for path, (value, _, _) in self._setup.learner_attributes().found.items():
            if has_state(value):
                entry = {"state": state_of(value)}
            elif (setting := _as_setting(value)) and setting == self._settings.get(path):
                continue
            else:
                entry = {"data": self._encode(value)}
            memories = {id(memory): memory for memory in _memories_in(entry)}
            is_whole = has_state(value) or isinstance(value, Tensor)
            if is_whole and memories and memories.keys() <= saved.keys():
                continue
            if has_state(value):
                saved |= memories
            try:
                require_savable(entry)
            except TypeError as error:
                raise HuccError(
                    f"{self._name(path)} cannot be saved: {error}. Let its state_dict return only "
                    "tensors, arrays, numbers and text."
                ) from error
            entries.append({"path": path, **entry})
        return entries

    def load_state_dict(self, entries: Sequence[dict[str, Any]], is_fork: bool = False) -> None:
        attributes = self._setup.learner_attributes()
        for entry in entries:
            try:
                self._load(entry, attributes, is_fork)
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                raise HuccError(
                    f"{self._name(entry['path'])} cannot be restored from the checkpoint: "
                    f"{one_line(error)}. Create it in the learner's __init__, as it was when it "
                    "was saved."
                ) from error

    def _load(self, entry: dict[str, Any], attributes: Attributes, is_fork: bool) -> None:
        path, held = entry["path"], attributes.found.get(entry["path"])
        if held and has_state(held.value) and "state" in entry:
            state = entry["state"]
            if is_fork and isinstance(held.value, torch.optim.Optimizer):
                state = state | {"param_groups": held.value.state_dict()["param_groups"]}
            set_state(held.value, state)
        elif "data" in entry and held:
            if (restored := self._decode(entry["data"], held.value)) is not held.value:
                held.container[held.key] = restored
        elif "data" in entry and path[:-1] in attributes.containers and path[-1].isidentifier():
            attributes.containers[path[:-1]][path[-1]] = self._decode(entry["data"], None)
        else:
            raise LookupError("the new learner has no such object")

    def _name(self, path: Path) -> str:
        return ".".join((type(self._setup.learner).__name__, *path))

    def _encode(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Tensor):
            learns = value.is_leaf and value.requires_grad
            # An optimiser refers to a tensor that learns, and so may others to a first one.
            in_place = learns or id(value) in self._first_arrays
            facts = {"in_place": in_place, "on_cpu": value.is_cpu, "learns": learns}
            return {"kind": "tensor", "value": value.detach(), **facts}
        if isinstance(value, np.ndarray):
            return {"kind": "array", "value": value, "in_place": id(value) in self._first_arrays}
        if isinstance(value, np.generic):
            return {"kind": "scalar", "value": np.asarray(value)}  # which keeps its dtype
        if isinstance(value, dict):
            items = [[key, self._encode(each)] for key, each in value.items()]
            return {"kind": "dict", "value": items}
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                limit = getattr(value, "maxlen", None)
                return {"kind": name, "value": [*map(self._encode, value)], "limit": limit}
        return {"kind": "plain", "value": value}

    def _decode(self, saved: dict[str, Any], current: Any) -> Any:
        """Returns the saved value. That is `current` itself, changed in place, where it can be."""
        kind, value = saved["kind"], saved["value"]
        if kind == "tensor":
            if not (saved["in_place"] and isinstance(current, Tensor)):
                device = "cpu" if saved["on_cpu"] else self._setup.device
                return value.to(device).requires_grad_(saved["learns"])
            if current.shape != value.shape:
                raise ValueError(f"its shape was {list(value.shape)}")
            if not torch.equal(current.detach().cpu(), value):  # a constant may be read-only
                current.detach().copy_(value)
            return current
        if kind == "array" and saved["in_place"] and isinstance(current, np.ndarray):
            if current.shape != value.shape:
                raise ValueError(f"its shape was {list(value.shape)}")
            if not np.array_equal(current, value):
                current[...] = value
            return current
        if kind == "dict":
            restored = current if isinstance(current, dict) else {}
            items = {key: self._decode(each, restored.get(key)) for key, each in value}
            restored.clear()
            restored.update(items)
            return restored
        if kind in _COLLECTIONS:
            return self._decode_collection(saved, current)
        return value[()] if kind == "scalar" else value

    def _decode_collection(self, saved: dict[str, Any], current: Any) -> Any:
        kind = _COLLECTIONS[saved["kind"]]
        earlier = dict(enumerate(current)) if isinstance(current, kind) else {}
        items = [self._decode(each, earlier.get(i)) for i, each in enumerate(saved["value"])]
        if isinstance(current, list | deque) and isinstance(current, kind):
            current.clear()
            current.extend(items)
            return current
        if hasattr(current, "_make"):  # a named tuple
            return current._make(items)
        return deque(items, saved["limit"]) if kind is deque else kind(items)


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif isinstance(value, (dict, *COLLECTIONS)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(each)


def _memories_in(value: Any) -> list[Any]:
    """Returns the storages of the tensors in nested containers, and the arrays."""
    return [x.untyped_storage() if isinstance(x, Tensor) else x for x in _arrays_in(value)]


def _as_setting(value: Any) -> str | None:
    """Returns a value's text if it consists of single numbers and text, and otherwise None."""
    arrays = list(_arrays_in(value))
    if has_state(value) or any(each.ndim for each in arrays):
        return None
    return repr((value, [each.item() for each in arrays]))
