"""Converts between Gymnasium's nested spaces and the flat, named fields of the C++ core."""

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
ARRAY_SPACES = (spaces.Box, spaces.MultiBinary, *_CATEGORICAL)
# Keys of a Dict observation that have a special meaning in hucc.
MASK_KEY, TIME_KEY = "action_mask", "time"
GOAL_KEY, OWN_CARDS_KEY = "_goal_space", "_own_cards"
OBSERVATION_KEY = "observation"  # for an observation that must become part of a Dict
ACHIEVED_GOAL, DESIRED_GOAL = "obs.achieved_goal", "obs.desired_goal"  # the fields of a goal env


class Field(NamedTuple):
    """The shape and dtype of one named array, such as a column of a replay.

    Attributes:
        shape: The shape of one row, without the batch axis. It is () for a scalar.
        dtype: The name of a NumPy dtype, such as "float32".
    """

    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of_rows(cls, rows: Array) -> "Field":
        """Returns the field of an array whose first axis is the batch."""
        return cls(rows.shape[1:], rows.dtype.name)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


Fields = dict[str, Field]


class Spaces(NamedTuple):
    """The input and output spaces of an env's policy, or of one module of a model.

    Attributes:
        observation: The Gymnasium space of one observation, or of the module's input.
        action: The Gymnasium space of one action, or of the module's output.
    """

    observation: Space[Any]
    action: Space[Any]


class Hybrid(Space[Array]):
    """An action that is one float32 vector: a Box's elements, followed by a MultiDiscrete's."""

    def __init__(self, continuous: spaces.Box, discrete: spaces.MultiDiscrete) -> None:
        super().__init__((continuous.shape[0] + discrete.shape[0],), np.float32)
        self.continuous, self.discrete = continuous, discrete

    def __repr__(self) -> str:
        return f"Hybrid({self.continuous}, {self.discrete})"


class Leaf(NamedTuple):
    path: tuple[str | int, ...]
    space: Space[Any]


class Layout:
    """Maps a nested space to flat fields, one for each array in the space.

    A space with one array has the field `obs`. A Dict or Tuple has fields such as `obs.position`
    and `obs.0`. Floats are stored as float32 and categorical values as int64, whatever the space's
    dtype.

    Attributes:
        space: The nested space.
        leaves: The path and the space of each array, by field name.
        fields: The shape and dtype of each array, by field name.
    """

    def __init__(self, space: Space[Any], root: str = "obs") -> None:
        self.space = space
        found = list(_leaves(space, ()))
        self.leaves = {".".join(map(str, (root, *leaf.path))): leaf for leaf in found}
        if len(self.leaves) < len(found):
            raise ConfigError(f"env: two keys of {space} are the same once joined by dots.")
        self.fields: Fields = {name: _field(leaf.space) for name, leaf in self.leaves.items()}
        self._only_name = root if root in self.leaves else None  # if the space is not nested

    def flatten(self, value: Any) -> dict[str, Any]:
        """Returns the arrays of a nested value, by field name."""
        flat = {}
        for name, leaf in self.leaves.items():
            part = value
            for key in leaf.path:
                part = part[key]
            flat[name] = part
        return flat

    def nest(self, flat: Mapping[str, Any]) -> Any:
        """Inverts `flatten`. Returns an array, or dicts and tuples of arrays, as Gymnasium does."""
        if self._only_name:
            return flat[self._only_name]
        return _nested(self.space, (flat[name] for name in self.leaves))

    def at(self, data: Mapping[str, Any], step: int) -> Any:
        """Returns the observations at one step of each replay item in a batch.

        Args:
            data: A sampled batch, whose observation fields have the shape [window, batch, ...].
            step: The index into the window. Negative values count from its end.

        Returns:
            Arrays or tensors of shape [batch, ...], nested like the space.
        """
        return _nested(self.space, (data[name][step] for name in self.leaves))


def is_hidden(key: object) -> bool:
    """Returns whether this key of a Dict observation is a side channel, hidden from policies."""
    return str(key).startswith("_")


def without(space: Space[Any], unwanted: Callable[[str], bool]) -> Space[Any]:
    """Returns the space without the Dict keys, at any depth, for which `unwanted` is true.

    A Layout of the result can flatten a value of the full space, and ignores the removed keys.
    """
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(k, without(s, unwanted)) for k, s in space.items() if not unwanted(k)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(without(part, unwanted) for part in space)
    return space


def usable_parts(space: Space[Any]) -> Space[Any] | None:
    """Returns the space without what is not an array, such as text, or None if nothing is left.

    A Tuple that loses a part becomes a Dict by index, so that it can read the env's tuple.
    """
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space if isinstance(space, ARRAY_SPACES) else None
    parts: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    kept = [(key, usable) for key, part in parts if (usable := usable_parts(part)) is not None]
    if not kept:
        return None
    is_whole_tuple = isinstance(space, spaces.Tuple) and len(kept) == len(space)
    return spaces.Tuple(part for _, part in kept) if is_whole_tuple else spaces.Dict(kept)


def team_size(env: Spaces) -> int:
    """Returns the number of players that would act at once, or 0 if this cannot be a team.

    In a team env, the action is a MultiDiscrete with equal entries, and every array of the
    observation has one row per player. A single agent's env can have those spaces too, so only the
    env's config says whether it is a team.
    """
    action = env.action
    if not isinstance(action, spaces.MultiDiscrete) or action.nvec.ndim != 1:
        return 0
    unmasked = without(env.observation, lambda key: key == MASK_KEY)  # a mask may be flat
    shapes = [field.shape for field in Layout(unmasked).fields.values()]
    has_rows = {shape[:1] for shape in shapes} == {action.shape}
    is_team = has_rows and len({*action.nvec}) == len({*action.start}) == 1
    return len(action.nvec) if is_team else 0


def player_space(space: Space[Any]) -> Space[Any]:
    """Returns the space of one player's row of a team's space."""
    match space:
        case spaces.Dict():
            return spaces.Dict([(key, player_space(part)) for key, part in space.items()])
        case spaces.Tuple():
            return spaces.Tuple(map(player_space, space))
        case spaces.Box():
            low, high = np.asarray(space.low.min(0)), np.asarray(space.high.max(0))
            return spaces.Box(low, high, space.shape[1:], space.low.dtype)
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
    """Returns the space as plain values and arrays, which `rebuild_space` converts back."""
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
        case "Dict":  # built from pairs, so that the keys keep their order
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
    elif isinstance(space, (*ARRAY_SPACES, Hybrid)):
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
    # torch supports few operations on uint64.
    return Field(space.shape, "int64" if name == "uint64" else name)


def _nested(space: Space[Any], values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, values) for part in space)
    return next(values)
