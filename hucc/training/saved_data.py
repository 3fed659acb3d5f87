"""Turns a learner's data into what a checkpoint can hold, and back into the same types."""

import functools
import sys
import zlib
from collections import defaultdict, deque, namedtuple
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hucc.agents.attributes import COLLECTIONS

Encoded = dict[str, Any]  # a "kind", a "value", and whatever else that kind needs

_COLLECTIONS = {kind.__name__: kind for kind in COLLECTIONS}


class DataCodec:
    """Encodes and decodes the values that `is_data` accepts.

    Args:
        first: The data that the learner has at the start. Other objects may refer to its arrays,
            so those are restored in place.
        device: Where the tensors belong that are not on the CPU.
    """

    def __init__(self, first: Any, device: torch.device) -> None:
        self._first_arrays = {id(each): each for each in arrays_in(first)}
        self._device = device

    def encode(self, value: Any) -> Encoded:
        is_first = id(value) in self._first_arrays
        match value:
            case Tensor():
                learns = value.is_leaf and value.requires_grad
                facts = {"in_place": is_first, "on_cpu": value.is_cpu, "learns": learns}
                return {"kind": "tensor", "value": value.detach(), **facts}
            case np.ndarray():
                return {"kind": "array", "value": value, "in_place": is_first}
            case np.generic():
                return {"kind": "scalar", "value": np.asarray(value)}  # which keeps its dtype
            case Enum():
                return {"kind": "enum", "value": value.name, "class": _class_name(value)}
            case bytes():
                return {"kind": "bytes", "value": value.hex()}
            case dict():
                return {"kind": "dict", "value": [[*map(self.encode, x)] for x in value.items()]}
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                encoded: Encoded = {"kind": name, "value": [*map(self.encode, value)]}
                if isinstance(value, deque):
                    encoded["limit"] = value.maxlen
                if hasattr(value, "_fields"):
                    encoded |= {"class": _class_name(value), "fields": value._fields}
                return encoded
        return {"kind": "plain", "value": value}

    def decode(self, saved: Encoded, current: Any) -> Any:
        """Returns the saved value. That is `current` itself, changed in place, where it can be."""
        value = saved["value"]
        match saved["kind"]:
            case "plain":
                return value
            case "tensor":
                return self._decode_tensor(saved, current)
            case "array" if saved["in_place"] and isinstance(current, np.ndarray):
                _require_shape(current, value)
                if not np.array_equal(current, value):  # a constant may be read-only
                    current[...] = value
                return current
            case "array":
                return value
            case "scalar":
                return value[()]
            case "enum":
                if (cls := _find_class(saved["class"], Enum, current)) is None:
                    raise LookupError(f"the class {saved['class'][1]} is not defined")
                return cls[value]
            case "bytes":
                return bytes.fromhex(value)
            case "dict":
                return self._decode_dict(value, current if isinstance(current, dict) else {})
        return self._decode_collection(saved, current)

    def _decode_tensor(self, saved: Encoded, current: Any) -> Tensor:
        value: Tensor = saved["value"]
        # An optimiser refers to a tensor that learns.
        if isinstance(current, Tensor) and (
            saved["in_place"] or (saved["learns"] and current.requires_grad)
        ):
            _require_shape(current, value)
            if not torch.equal(current.detach().cpu(), value):  # a constant may be read-only
                current.detach().copy_(value)
            return current
        return value.to("cpu" if saved["on_cpu"] else self._device).requires_grad_(saved["learns"])

    def _decode_dict(self, pairs: list[list[Encoded]], current: dict[Any, Any]) -> dict[Any, Any]:
        has_defaults, items = isinstance(current, defaultdict) and current.default_factory, {}
        for saved_key, saved in pairs:
            key = self.decode(saved_key, None)
            items[key] = self.decode(saved, current[key] if has_defaults else current.get(key))
        current.clear()
        current.update(items)
        return current

    def _decode_collection(self, saved: Encoded, current: Any) -> Any:
        kind = _COLLECTIONS[saved["kind"]]
        earlier = dict(enumerate(current)) if isinstance(current, kind) else {}
        items = [self.decode(each, earlier.get(i)) for i, each in enumerate(saved["value"])]
        if isinstance(current, list | deque) and isinstance(current, kind):
            current.clear()
            current.extend(items)
            return current
        if "fields" in saved:
            cls = _find_class(saved["class"], tuple, current) or _named_tuple(saved["fields"])
            return cls._make(items)
        return deque(items, saved["limit"]) if kind is deque else kind(items)


def arrays_in(value: Any) -> Iterator[Any]:
    """Yields the tensors and arrays in nested containers."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        yield value
    elif isinstance(value, (dict, *COLLECTIONS)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(each)


def fingerprint(encoded: Any) -> Any:
    """Returns something that is equal for equal encoded data, and that holds no array."""
    if isinstance(encoded, Tensor):
        as_bytes = encoded.cpu().reshape(-1).clone().view(torch.uint8)
        return encoded.shape, zlib.crc32(as_bytes.numpy().data)
    if isinstance(encoded, np.ndarray):
        return encoded.shape, zlib.crc32(encoded.tobytes())
    if isinstance(encoded, dict | list):
        return [*map(fingerprint, encoded.values() if isinstance(encoded, dict) else encoded)]
    return repr(encoded)


def _require_shape(current: Any, saved: Any) -> None:
    if current.shape != saved.shape:
        raise ValueError(f"its shape was {list(saved.shape)}")


def _class_name(value: object) -> tuple[str, str]:
    return type(value).__module__, type(value).__qualname__


def _find_class(name: tuple[str, str], base: type, current: Any) -> Any:
    """Returns that subclass of `base`, or None. It imports nothing."""
    if _class_name(current) == name:
        return type(current)
    found: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, base) else None


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Restored", fields, rename=True)
