"""Picks the tensors that `init_parts` names, and says what is taken and what is not."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hucc.config.warm_start import Part
from hucc.core.errors import ConfigError
from hucc_launch.common.settings import is_under

_MOST_LISTED = 40


def picked(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], parts: Sequence[Part], source: object
) -> dict[str, Any]:
    """Returns the tensors of these parts of `theirs`, under their names in `ours`.

    Raises:
        ConfigError: Unless each part is on both sides, with the same tensors and shapes.
    """
    found: dict[str, Any] = {}
    for part in parts:
        if not (taken := part.renamed(theirs)):
            raise ConfigError(
                f"init_parts: {source} has no {part.there}. It has {_outline(theirs)}."
            )
        own = {name: each for name, each in ours.items() if is_under(name, [part.here])}
        if not own:
            raise ConfigError(
                f"init_parts: this run has no {part.here}. It has {_outline(ours)}. To take a part "
                "under another name, write THERE:HERE."
            )
        if fault := mismatch(own, taken):
            fitting = [
                name for name in own if name in taken and own[name].shape == taken[name].shape
            ]
            raise ConfigError(
                f"init_parts: {part.here} of {source} doesn't fit this run: {fault}. What fits of "
                f"it: {summary(fitting, ours)}."
            )
        found |= taken
    return found


def mismatch(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Describes the first difference in the names or shapes of two sets of arrays, if any."""
    here, there = ({name: list(each.shape) for name, each in x.items()} for x in (ours, theirs))
    if not (differing := [name for name in here | there if here.get(name) != there.get(name)]):
        return None
    name, *others = differing
    more = f", and {len(others)} more differ" if others else ""
    return (
        f"{name} is {there.get(name, 'missing')} there and {here.get(name, 'missing')} here{more}"
    )


def summary(names: Collection[str], among: Collection[str]) -> str:
    """Lists these tensors by the shortest dotted names that leave out the others."""
    others = {prefix for name in among if name not in names for prefix in _prefixes(name)}
    shortest = (next(each for each in _prefixes(name) if each not in others) for name in names)
    return ", ".join(dict.fromkeys(shortest)) or "nothing"


def _outline(names: Collection[str]) -> str:
    """Lists the modules, down to the greatest depth at which they are still few."""
    modules = list(dict.fromkeys(x for name in names for x in _prefixes(name)[:-1] or [name]))
    while len(modules) > _MOST_LISTED and (depth := max(each.count(".") for each in modules)):
        modules = [each for each in modules if each.count(".") < depth]
    return ", ".join(modules) or "nothing"


def _prefixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[: depth + 1]) for depth in range(len(words))]
