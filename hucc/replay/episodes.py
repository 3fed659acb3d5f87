"""Reads a dataset one episode at a time, from `hucc collect`'s file or from Minari.

Does not import torch, so that a sweep is checked quickly.
"""

import json
import math
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium import Space, spaces

from hucc.core.damaged_files import opened
from hucc.core.errors import ConfigError, HuccError
from hucc.core.extras import require_extra
from hucc.core.run_weights import path_of
from hucc.core.spaces import Array, Arrays, Field, Fields, Layout, Spaces, usable_parts
from hucc.replay.config import MINARI
from hucc_launch.common.errors import one_line

FORMAT = 2
FINAL = "episode.final."
# The columns of an env's outcome that only a learner sees. native/envs/vec_env.h describes them.
LEARNER_COLUMNS = ("shaping", "life_lost")


def fields_of(env: Spaces) -> Fields:
    return Layout(env.observation).fields | Layout(env.action, "action").fields


def ranges_of(env: Spaces) -> Arrays:
    """Returns the lowest and the highest values of each field, as [2, ...]."""
    leaves = Layout(env.observation).leaves | Layout(env.action, "action").leaves
    return {name: np.stack(_range(leaf.space)) for name, leaf in leaves.items()}


def _range(space: Space[Any]) -> tuple[Any, Any]:
    match space:
        case spaces.Box():
            return space.low, space.high
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            return space.start, space.start + space.nvec - 1
    return np.zeros(space.shape or (), np.int8), np.ones(space.shape or (), np.int8)


class Dataset(ABC):
    """Episodes on a disk.

    Attributes:
        name: Its path, or minari:ID.
        lengths: The steps of each episode.
        fields: The fields of its observations and actions.
        ranges: Their `ranges_of`, where it has them.
        env: The settings of the env that it came from, as far as it has them.
        format: That of `hucc collect`'s file, or None for Minari's.
    """

    name: str
    lengths: Array
    fields: Fields
    ranges: Arrays
    env: Mapping[str, Any]
    format: int | None = None

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @abstractmethod
    def digest(self) -> str:
        """Returns a checksum of the contents."""

    @abstractmethod
    def episodes(self) -> Iterator[Arrays]:
        """Yields each episode's `fields`, "reward", "terminated", and any `LEARNER_COLUMNS`.

        An observation has one row more than the steps. "terminated" is a scalar.
        """


def open_dataset(name: str) -> Dataset:
    """Opens the value of `replay.dataset`, and reads none of its steps."""
    try:
        dataset = MinariDataset(name) if name.startswith(MINARI) else FileDataset(path_of(name))
    except ConfigError:
        raise
    except HuccError as error:
        raise ConfigError(f"replay.dataset: {error}") from error
    if not dataset.steps:
        raise ConfigError(f"replay.dataset: {name} has no steps. Name another dataset.")
    return dataset


class FileDataset(Dataset):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        if not path.is_file():
            raise HuccError(f"there is no file {path}. Name one of hucc collect's, or minari:ID.")
        with opened(path) as archive:
            names = [each[:-4] for each in archive.namelist() if each.endswith(".npy")]
            require_dataset(
                path, {"format": _whole(archive, "format")} if "format" in names else {}
            )
            self._checksums = sorted((each.filename, each.CRC) for each in archive.infolist())
            self.format = int(_whole(archive, "format"))
            self._observed = [name.removeprefix(FINAL) for name in names if name.startswith(FINAL)]
            actions = [name for name in names if name.partition(".")[0] == "action"]
            self._columns = [*self._observed, *actions, "reward"]
            self._columns += [name for name in LEARNER_COLUMNS if name in names]
            ends = [*(FINAL + name for name in self._observed), "episode.terminated"]
            if missing := {*self._columns, *ends, "episode.length"} - {*names}:
                raise HuccError(f"{path} lacks the array {min(missing)}. See docs/formats.md.")
            self.lengths = _whole(archive, "episode.length").astype(np.int64)
            self._terminated = _whole(archive, "episode.terminated")
            headers = {name: _header(archive.open(f"{name}.npy")) for name in self._columns + ends}
            self.ranges = {n[6:]: _whole(archive, n) for n in names if n.startswith("range.")}
            about = json.loads(_whole(archive, "about").item()) if "about" in names else {}
        env = about.get("config", {}).get("env", {})
        self.env = env | env.get("eval", {}) if self.format == 1 else about.get("env", {})
        for name, (shape, _, _) in headers.items():
            rows = len(self.lengths) if name in ends else self.steps
            like = headers.get(name.removeprefix(FINAL), [shape])[0]
            if shape != (rows, *like[1:]):
                raise HuccError(
                    f"{path} has {name} of the shape {list(shape)}, and its episodes need "
                    f"{[rows, *like[1:]]}. See docs/formats.md."
                )
        self.fields = {
            name: Field(headers[name][0][1:], headers[name][2].name)
            for name in (*self._observed, *actions)
        }

    def digest(self) -> str:
        return f"{zlib.crc32(repr(self._checksums).encode()):08x}"

    def episodes(self) -> Iterator[Arrays]:
        with opened(self._path) as archive:
            ones = np.ones_like(self.lengths)
            columns = {name: _pieces(archive, name, self.lengths) for name in self._columns}
            finals = {name: _pieces(archive, FINAL + name, ones) for name in self._observed}
            for terminated in self._terminated:
                episode = {name: next(pieces) for name, pieces in columns.items()}
                for name, pieces in finals.items():
                    episode[name] = np.concatenate([episode[name], next(pieces)])
                yield episode | {"terminated": terminated}


def require_dataset(path: Path, arrays: Mapping[str, Array]) -> None:
    if "format" not in arrays:
        raise HuccError(f"{path} is not a hucc dataset. Create one with hucc collect.")
    if arrays["format"] > FORMAT:
        raise HuccError(f"{path} has format {arrays['format']}, newer than {FORMAT}. Upgrade hucc.")


def _whole(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as entry:
        return np.lib.format.read_array(entry, allow_pickle=False)


def _header(entry: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Reads an array's shape, whether it is in Fortran's order, and its dtype."""
    np.lib.format.read_magic(entry)
    return np.lib.format.read_array_header_1_0(entry)


def _pieces(archive: zipfile.ZipFile, name: str, lengths: Array) -> Iterator[Array]:
    """Yields an array's rows in pieces. zipfile verifies the checksum with the last one."""
    with archive.open(f"{name}.npy") as entry:
        shape, is_fortran, dtype = _header(entry)
        if is_fortran:  # then a row does not lie in one place
            yield from np.split(_whole(archive, name), lengths.cumsum())
        for length in lengths.tolist():
            data = entry.read(length * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(data, dtype).reshape(length, *shape[1:])


class MinariDataset(Dataset):
    def __init__(self, name: str) -> None:
        require_extra("minari", "minari", "replay.dataset")
        import minari

        self.name, dataset_id = name, name.removeprefix(MINARI)
        try:
            self._dataset = dataset = minari.load_dataset(dataset_id, download=False)
            episodes = dataset.storage.get_episode_metadata(dataset.episode_indices)
            self.lengths = np.array([each["total_steps"] for each in episodes], np.int64)
        except FileNotFoundError:
            raise HuccError(
                f"Minari has no local dataset {dataset_id}, and hucc downloads none. Run: minari "
                f"download {dataset_id}, or set MINARI_DATASETS_PATH to its root folder."
            ) from None
        except (ImportError, LookupError, OSError, ValueError) as error:
            raise HuccError(f"{name} cannot be read ({one_line(error)}).") from error
        observation = usable_parts(dataset.observation_space)
        if observation is None:
            raise HuccError(f"{name} has no arrays in its observations. Name another dataset.")
        self._spaces = Spaces(observation, dataset.action_space)
        self.fields, self.ranges, self.env = fields_of(self._spaces), ranges_of(self._spaces), {}
        if spec := dataset.env_spec:
            wrappers = [{"kind": w.name, **(w.kwargs or {})} for w in spec.additional_wrappers]
            self.env = {"id": spec.id, "wrappers": wrappers}

    def digest(self) -> str:
        checksum = 0
        for path in sorted(Path(self._dataset.storage.data_path).rglob("*")):
            if path.is_file() and path.suffix != ".json":  # a description may be edited
                with path.open("rb") as file:
                    while block := file.read(2**22):
                        checksum = zlib.crc32(block, checksum)
        return f"{checksum:08x}"

    def episodes(self) -> Iterator[Arrays]:
        seen, taken = Layout(self._spaces.observation), Layout(self._spaces.action, "action")
        try:
            for each in self._dataset.iterate_episodes():
                ends = np.asarray(each.terminations, bool)
                # Some datasets go on after a termination, which ends only the learner's episode.
                outcome = {"reward": each.rewards, "life_lost": ends, "terminated": ends[-1:].any()}
                yield seen.flatten(each.observations) | taken.flatten(each.actions) | outcome
        except (LookupError, OSError, ValueError) as error:
            raise HuccError(f"{self.name} cannot be read ({one_line(error)}).") from error
