"""Gymnasium's spaces as the core's flat, named fields, and back."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from hucc.core.errors import ConfigError

Array = NDArray[Any]
Arrays = dict[str, Array]
_CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete)
# Keys of a Dict observation that hucc gives a meaning.
MASK_KEY, TIME_KEY = "action_mask", "time"
GOAL_KEY, OWN_CARDS_KEY = "_goal_space", "_own_cards"


class Field(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: str

    @classmethod
    def of_rows(cls, rows: Array) -> "Field":
        return cls(rows.shape[1:], rows.dtype.name)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


Fields = dict[str, Field]


class Spaces(NamedTuple):
    """What an env, or one module of a model, takes in and puts out."""

    observation: Space[Any]
    action: Space[Any]


class Leaf(NamedTuple):
    path: tuple[str | int, ...]
    space: Space[Any]


class Layout:
    """A field for each array of a space: `obs` alone, or `obs.position`, `obs.0` and so on.

    Floats are float32 and categories int64, whatever the space says.
    """

    def __init__(self, space: Space[Any], root: str = "obs") -> None:
        self.space = space
        found = list(_leaves(space, ()))
        self.leaves = {".".join(map(str, (root, *leaf.path))): leaf for leaf in found}
        if len(self.leaves) < len(found):
            raise ConfigError(f"env: two keys of {space} are the same once joined by dots.")
        self.fields: Fields = {name: _field(leaf.space) for name, leaf in self.leaves.items()}

    def flatten(self, value: Any) -> dict[str, Any]:
        flat = {}
        for name, leaf in self.leaves.items():
            part = value
            for key in leaf.path:
                part = part[key]
            flat[name] = part
        return flat

    def nest(self, flat: Mapping[str, Any]) -> Any:
        """The structure that Gymnasium gives: an array, or dicts and tuples of them."""
        return _nested(self.space, (flat[name] for name in self.leaves))

    def at(self, data: Mapping[str, Any], step: int) -> Any:
        """From a batch of replay items, the observations at this step of their windows."""
        return _nested(self.space, (data[name][step] for name in self.leaves))


def is_hidden(key: object) -> bool:
    """Whether this key of a Dict observation is a side channel, which no policy may see."""
    return str(key).startswith("_")


def without(space: Space[Any], unwanted: Callable[[str], bool]) -> Space[Any]:
    """Leaves these keys out of every Dict. A Layout of the rest picks it from a whole value."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(k, without(s, unwanted)) for k, s in space.items() if not unwanted(k)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(without(part, unwanted) for part in space)
    return space


def team_size(env: Spaces) -> int:
    """How many players act at once, or 0. A team's action is MultiDiscrete with equal entries, and
    every array of its observation has a row for each player."""
    action = env.action
    if not isinstance(action, spaces.MultiDiscrete) or action.nvec.ndim != 1:
        return 0
    shapes = [field.shape for field in Layout(env.observation).fields.values()]
    # A plain vector that happens to be as long as the action is one player's.
    has_rows = {shape[:1] for shape in shapes} == {action.shape} and max(map(len, shapes)) > 1
    is_team = has_rows and len({*action.nvec}) == len({*action.start}) == 1
    return len(action.nvec) if is_team else 0


def seat_space(space: Space[Any]) -> Space[Any]:
    """One player's row of a team's space."""
    match space:
        case spaces.Dict():
            return spaces.Dict([(key, seat_space(part)) for key, part in space.items()])
        case spaces.Tuple():
            return spaces.Tuple(map(seat_space, space))
        case spaces.Box():
            return spaces.Box(space.low.min(0), space.high.max(0), space.shape[1:], space.low.dtype)
        case spaces.MultiDiscrete():
            start = space.start.min(0)
            count = (space.start + space.nvec).max(0) - start
            return (
                spaces.MultiDiscrete(count, start=start)
                if count.ndim
                else spaces.Discrete(count, start=start)
            )
    assert space.shape is not None
    return spaces.MultiBinary(space.shape[1:]) if space.shape[1:] else spaces.Box(0, 1, (), np.int8)


def holds_pixels(space: Space[Any]) -> bool:
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
    return is_bytes and bool(np.all(space.high == 255))  # type: ignore[attr-defined]


def unbounded(*shape: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape)


def describe_space(space: Space[Any]) -> dict[str, Any]:
    """Plain values and arrays, for a checkpoint."""
    match space:
        case spaces.Dict():
            return {"type": "Dict", "parts": {k: describe_space(s) for k, s in space.items()}}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space]}
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": space.n}


def rebuild_space(saved: Mapping[str, Any]) -> Space[Any]:
    match saved["type"]:
        case "Dict":  # from pairs, which keep their order
            return spaces.Dict([(key, rebuild_space(s)) for key, s in saved["parts"].items()])
        case "Tuple":
            return spaces.Tuple(map(rebuild_space, saved["parts"]))
        case "Box":
            return spaces.Box(saved["low"], saved["high"], dtype=saved["low"].dtype)
        case "Discrete":
            return spaces.Discrete(saved["n"], start=saved["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(saved["nvec"], saved["nvec"].dtype, start=saved["start"])
    return spaces.MultiBinary(saved["n"])


def _leaves(space: Space[Any], path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, (spaces.Box, spaces.MultiBinary, *_CATEGORICAL)):
        yield Leaf(path, space)
    else:
        raise ConfigError(
            f"env: a {type(space).__name__} space has no fixed shape. Turn it into a Box, "
            "Discrete, Dict or Tuple with a wrapper in env.wrappers."
        )


def _field(space: Space[Any]) -> Field:
    assert space.shape is not None
    if isinstance(space, _CATEGORICAL):
        return Field(space.shape, "int64")
    dtype = np.dtype(space.dtype)
    name = "float32" if dtype.kind == "f" else dtype.name
    return Field(
        space.shape, "int64" if name == "uint64" else name
    )  # torch can do little with that


def _nested(space: Space[Any], values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, values) for part in space)
    return next(values)
