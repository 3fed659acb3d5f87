"""Memory checks and policy files for whole game trees. This module does not import torch."""

import json
from collections.abc import Iterator
from pathlib import Path

from hucc import _native
from hucc.core.errors import ConfigError, HuccError
from hucc_launch.common.files import atomic_file
from hucc_launch.common.machine import resident_bytes, usable_memory
from hucc_launch.common.text import size

MAX_NODES = 2e9
_NODE_BYTES = 72  # includes the node's entries in index lists, and their spare capacity
_SMALLER_GAME_REMEDY = "Lower env.dice or env.faces."


def tree_bytes(game: _native.Game, tables: int, depth: int | None = None) -> float:
    """Returns the size of a game tree plus `tables` tables with one number per node and hand."""
    return game.count_nodes(depth) * (_NODE_BYTES + 8 * tables * (game.hands + game.hands % 2))


def require_memory(game: _native.Game, needed: float, remedy: str = _SMALLER_GAME_REMEDY) -> None:
    nodes, limit = game.count_nodes(), usable_memory()
    fault = f"env: this game is too large. Its tree has {nodes:.3g} nodes"
    if nodes > MAX_NODES:
        raise ConfigError(f"{fault}, more than fit in memory. {_SMALLER_GAME_REMEDY}")
    if needed + resident_bytes() > limit.size:
        raise ConfigError(
            f"{fault}, which need about {size(needed)} of memory, and {limit}. {remedy}"
        )


def policy_items(profile: _native.Profile) -> Iterator[tuple[str, list[float]]]:
    """Yields each information state's OpenSpiel name and the probabilities of its legal actions."""
    game, strategy = profile.table.game, profile.strategy()
    waiting: list[tuple[int, list[int]]] = [(0, [])]
    while waiting:
        node, history = waiting.pop()
        _, first, end = profile.node(node)
        if first < end:
            chances = strategy[first:end].T.tolist()
            yield from zip(game.information_states(history), chances, strict=True)
            children = reversed(range(first, end))
            waiting += [(child, [*history, profile.node(child)[0]]) for child in children]


def write_policy(profile: _native.Profile, path: Path) -> None:
    """Writes the policy as one JSON object, with a line for each information state."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as file:
            for number, (name, chances) in enumerate(policy_items(profile)):
                opening = "," if number else "{"
                file.write(f"{opening}\n{json.dumps(name)}: {json.dumps(chances)}".encode())
            file.write(b"\n}\n")
    except OSError as error:
        raise HuccError(
            f"{path} cannot be written ({error.strerror}). Choose another path."
        ) from error
