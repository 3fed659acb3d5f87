"""Gives a fork's optimisers and rate schedulers the settings that its own config has made.

Their saved state mixes settings, such as `betas` or `gamma`, with progress, such as a rate that has
decayed. What differs between the parent's and the fork's as they were first built is a setting.
This module does not import torch.
"""

import contextlib
import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

Groups = list[dict[str, Any]]


class FirstSettings:
    """Create it before the optimisers and schedulers, by name, have stepped or been restored.

    Attributes:
        text: What to save with their state, and pass to a fork's `take_over`.
    """

    def __init__(self, holders: Mapping[str, Any]) -> None:
        self._holders = holders
        self._own = {name: _values_of(holder) for name, holder in holders.items()}
        self.text = _as_json(self._own)

    def take_over(self, parents_text: str | None) -> None:
        """Call it once the parent's state is restored. Rates keep their share of the first rate."""
        parents = json.loads(parents_text or "{}")
        optimizers_first = sorted(self._holders.items(), key=lambda x: not _is_optimizer(x[1]))
        for name, holder in optimizers_first:
            # Without the parent's, all of an optimiser's values count as settings.
            first = parents.get(name) or (_values_of(holder) if _is_optimizer(holder) else [])
            for group, own, theirs in zip(_groups_of(holder), self._own[name], first, strict=False):
                _change_settings(group, own, theirs)


def _change_settings(group: dict[str, Any], own: dict[str, Any], theirs: dict[str, Any]) -> None:
    rate = group.get("lr")
    group |= {k: copy.deepcopy(v) for k, v in own.items() if _as_json(v) != _as_json(theirs.get(k))}
    if "params" in group and rate is not None:
        new, old = (each.get("initial_lr", each["lr"]) for each in (own, theirs))
        group["lr"] = new * (rate / old) if old else new
        if "initial_lr" in group:
            group["initial_lr"] = new
    elif "_last_lr" in group:
        group["_last_lr"] = [each["lr"] for each in group["optimizer"].param_groups]


def _is_optimizer(holder: Any) -> bool:
    return hasattr(holder, "param_groups")


def _groups_of(holder: Any) -> Groups:
    """Returns the dicts in which it keeps its settings. A scheduler may consist of others."""
    if _is_optimizer(holder):
        return list(holder.param_groups)
    parts = getattr(holder, "_schedulers", ())
    return [vars(holder), *(group for part in parts for group in _groups_of(part))]


def _values_of(holder: Any) -> Groups:
    """Returns copies of its groups, with only numbers, text and collections of those."""
    copies: Groups = []
    for group in _groups_of(holder):
        copies.append({})
        for key in group.keys() - {"params", "param_names"}:
            with contextlib.suppress(TypeError):
                _as_json(group[key])
                copies[-1][key] = copy.deepcopy(group[key])
    return copies


def _as_json(value: Any) -> str:
    def plain(each: Any) -> Any:
        if isinstance(each, Sequence):  # such as a config's list
            return list(each)
        if hasattr(each, "tolist"):
            return each.tolist()
        raise TypeError

    return json.dumps(value, default=plain)
