"""Datasets of whole episodes, each stored as one .npz file. docs/formats.md lists the arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hucc.core.array_files import read_arrays, write_arrays
from hucc.core.errors import HuccError
from hucc.core.spaces import Array, Arrays, Spaces
from hucc.replay.episodes import FINAL, FORMAT, LEARNER_COLUMNS, ranges_of, require_dataset


def assemble(parts: Sequence[tuple[Arrays, Arrays]], env: Spaces, about: str) -> Arrays:
    """Builds a dataset from each actor's pair of per-step arrays and per-episode arrays."""
    steps, ends = (
        {name: np.concatenate([each[name] for each in group]) for name in group[0]}
        for group in zip(*parts, strict=True)
    )
    ends["start"] = np.cumsum(ends["length"]) - ends["length"]
    ends["return"] = np.add.reduceat(steps["reward"], ends["start"], dtype=np.float64)
    steps = {
        name: rows for name, rows in steps.items() if name not in LEARNER_COLUMNS or rows.any()
    }
    header = {"format": np.array(FORMAT), "about": np.array(about)}
    header |= {f"range.{name}": each for name, each in ranges_of(env).items()}
    return header | steps | {f"episode.{name}": array for name, array in ends.items()}


def write_dataset(path: Path, dataset: Arrays) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_arrays(path, dataset)
    except OSError as error:
        raise HuccError(
            f"{path} cannot be written ({error.strerror}). Choose another path."
        ) from error


def read_dataset(path: Path) -> Arrays:
    dataset = read_arrays(path)
    require_dataset(path, dataset if "episode.length" in dataset else {})
    return dataset


def transitions(dataset: Arrays) -> Arrays:
    """Returns one row per step, with `next.` observations and terminated and truncated flags."""
    last = dataset["episode.start"] + dataset["episode.length"] - 1
    items = {name: dataset[name] for name in (*_observed(dataset), *_actions(dataset), "reward")}
    for name in _observed(dataset):
        items[f"next.{name}"] = following = np.roll(dataset[name], -1, 0)
        following[last] = dataset[FINAL + name]
    terminated = dataset["episode.terminated"]
    for name, flags in (("terminated", terminated), ("truncated", ~terminated)):
        items[name] = np.zeros(len(dataset["reward"]), bool)
        items[name][last] = flags
    return items


def padded_episodes(dataset: Arrays) -> Arrays:
    """Returns one zero-padded row per episode. Observations include the one after the last step."""
    lengths = dataset["episode.length"]
    real = np.arange(lengths.max() + 1) < lengths[:, None]

    def padded(steps: Array) -> Array:
        rows = np.zeros((*real.shape, *steps.shape[1:]), steps.dtype)
        rows[real] = steps
        return rows

    items = {name: padded(dataset[name])[:, :-1] for name in (*_actions(dataset), "reward")}
    for name in _observed(dataset):
        items[name] = padded(dataset[name])
        items[name][np.arange(len(lengths)), lengths] = dataset[FINAL + name]
    return items | {"length": lengths, "terminated": dataset["episode.terminated"]}


def action_matrix(dataset: Arrays, actions: int, waiting: int | None) -> Array:
    """Returns the frequency with which action j follows action i within an episode, at [i, j].

    Each nonzero row sums to 1. For a team, a step's action is that of the first player whose action
    is not `waiting`.
    """
    moves = dataset["action"]
    if moves.ndim > 1:
        moves = np.take_along_axis(moves, (moves != waiting).argmax(1)[:, None], 1)[:, 0]
    replies = np.delete(np.arange(len(moves)), dataset["episode.start"])
    counts = np.zeros((actions, actions))
    np.add.at(counts, (moves[replies - 1], moves[replies]), 1)
    shares: Array = counts / counts.sum(1, keepdims=True).clip(1)
    return shares


def _actions(dataset: Arrays) -> list[str]:
    return [name for name in dataset if name.partition(".")[0] == "action"]


def _observed(dataset: Arrays) -> list[str]:
    return [name.removeprefix(FINAL) for name in dataset if name.startswith(FINAL)]
