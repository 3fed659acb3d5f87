"""Short names and line styles for configs, which stay distinct."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hucc_launch.common.text import printable, shown

# Paul Tol's palette, which colour-blind readers can distinguish.
COLOURS = ("#4477aa", "#ee6677", "#228833", "#aa3377", "#ccbb44", "#66ccee", "#ee7733", "#332288")
_MAX_VALUE = 22
# With more keys than this, a legend's title names them once, and its entries hold only values.
_MAX_NAMED_KEYS = 2


class Style(NamedTuple):
    colour: str
    dash: str = "solid"  # as CSS and matplotlib name it


STYLES = [Style(colour, dash) for dash in ("solid", "dashed", "dotted") for colour in COLOURS]


def distinct_styles(numbers: Iterable[int]) -> dict[int, Style]:
    """Returns the style for each config's number, or the next free one if that is taken."""
    styles: dict[int, Style] = {}
    for number in dict.fromkeys(numbers):
        choices = [STYLES[(number + shift) % len(STYLES)] for shift in range(len(STYLES))]
        styles[number] = next((each for each in choices if each not in styles.values()), choices[0])
    return styles


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Returns for each key its shortest ending that no other key has, such as lr for optim.lr."""

    def shortest(key: str) -> str:
        parts = key.split(".")
        endings = (".".join(parts[-count:]) for count in range(1, len(parts) + 1))
        others = [f".{each}" for each in keys if each != key]
        usable = (e for e in endings if e not in ("id", "kind", "name") and not e.isdigit())
        return next((e for e in usable if not any(o.endswith(f".{e}") for o in others)), key)

    return {key: shortest(key) for key in keys}


def legend(configs: Sequence[Mapping[str, Any]]) -> tuple[str, list[str]]:
    """Returns a legend's title, and an entry for each config. All must have the same keys."""
    names = short_keys(list(configs[0]) if configs else [])
    columns = {key: short_values([config[key] for config in configs]) for key in names}
    title = ", ".join(names.values()) if len(names) > _MAX_NAMED_KEYS else ""
    for key in names:
        if not (title or _are_words(configs, key)):
            columns[key] = [f"{names[key]}={text}" for text in columns[key]]
    separator = ", " if title else " "
    rows = [separator.join(row) for row in zip(*columns.values(), strict=True)]
    rows = rows or ["all runs"] * len(configs)
    counts, seen = Counter(rows), Counter[str]()
    for index, row in enumerate(rows):
        if counts[row] > 1:
            seen[row] += 1
            rows[index] += f" ({seen[row]})"
    return title, rows


def _are_words(configs: Sequence[Mapping[str, Any]], key: str) -> bool:
    """Whether the values say enough without their key, as ppo and dqn do."""
    return all(isinstance(config[key], str) and config[key][:1].isalpha() for config in configs)


def short_values(values: Sequence[Any]) -> list[str]:
    texts = ["-" if value is None else printable(shown(value)) for value in values]
    distinct = len(set(texts))
    for digits in range(3, 7):
        rounded = [
            f"{v:.{digits}g}" if type(v) is float else t for v, t in zip(values, texts, strict=True)
        ]
        if len(set(rounded)) >= (distinct if distinct <= 24 else 0):
            texts = rounded
            break
    if max(map(len, texts)) <= _MAX_VALUE:
        return texts
    shared = len(os.path.commonprefix(texts))  # noqa: RUF071
    start = max(0, min(shared, max(map(len, texts)) - _MAX_VALUE + 1))
    texts = ["…" + text[start:] if start > 1 else text for text in texts]
    half = _MAX_VALUE // 2
    return [t if len(t) <= _MAX_VALUE else f"{t[:half]}…{t[1 - half :]}" for t in texts]
