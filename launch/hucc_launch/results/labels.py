"""Short names and line styles for configs, which stay distinct."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hucc_launch.common.text import printable, shown

# Paul Tol's palette, which colour-blind readers can distinguish.
COLOURS = ("#4477aa", "#ee6677", "#228833", "#aa3377", "#ccbb44", "#66ccee", "#ee7733", "#332288")
_MAX_VALUE, _CUT_TO = 30, 24
_WORD = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,12}(?![a-z])|\d{1,8}(?:\.\d{1,8})?|.", re.DOTALL)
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
    """Returns a legend's title, and an entry for each config, which has the keys that it uses."""
    names = short_keys(_keys(configs))
    values = rounded([[config.get(key) for config in configs] for key in names])
    columns = dict(zip(names, map(_shortened, values), strict=True))
    are_alike = all(len(config) == len(names) for config in configs)
    title = ", ".join(names.values()) if len(names) > _MAX_NAMED_KEYS and are_alike else ""
    for key in names:
        if not (title or _are_words(configs, key)):
            columns[key] = [f"{names[key]}={text}" for text in columns[key]]
    rows = _joined(configs, columns, ", " if title else " ")
    counts, seen = Counter(rows), Counter[str]()
    for index, row in enumerate(rows):
        if counts[row] > 1:
            seen[row] += 1
            rows[index] += f" ({seen[row]})"
    return title, rows


def named_in_text(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns each config as its overrides, in which only the long values are cut."""
    columns = {
        key: [f"{key}={text}" for text in _shortened([shown(each.get(key)) for each in configs])]
        for key in _keys(configs)
    }
    return _joined(configs, columns, " ")


def _keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns all keys, in the order of the config that has the most."""
    fullest_first = sorted(configs, key=len, reverse=True)
    return list(dict.fromkeys(key for config in fullest_first for key in config))


def _joined(
    configs: Sequence[Mapping[str, Any]], columns: Mapping[str, Sequence[str]], separator: str
) -> list[str]:
    without_keys = "default" if len(configs) > 1 else "all runs"
    return [
        separator.join(columns[key][index] for key in config) if config else without_keys
        for index, config in enumerate(configs)
    ]


def _are_words(configs: Sequence[Mapping[str, Any]], key: str) -> bool:
    """Whether the values say enough without their key, as ppo and dqn do."""
    values = (config[key] for config in configs if key in config)
    return all(isinstance(value, str) and value[:1].isalpha() for value in values)


def short_values(values: Sequence[Any]) -> list[str]:
    """Returns a short text for each of a key's values. Those that differ still do."""
    return _shortened(rounded([values])[0])


def rounded(columns: Sequence[Sequence[Any]]) -> list[list[str]]:
    """Returns each key's values as text, with the fewest digits that keep the configs apart."""

    def text(value: Any, digits: int) -> str:
        if type(value) is float:
            return repr(float(f"{value:.{digits}g}")).removesuffix(".0")
        return printable(shown(value))

    def count(texts: list[list[str]]) -> int:
        return len(set(zip(*texts, strict=True)))

    tries = ([[text(value, n) for value in each] for each in columns] for n in range(3, 17))
    exact = [[text(value, 17) for value in each] for each in columns]
    return next((texts for texts in tries if count(texts) == count(exact)), exact)


def _shortened(texts: Sequence[str]) -> list[str]:
    """Cuts long texts down to the words at which they part from the others, and their context."""
    words = {text: _WORD.findall(text) for text in texts if len(text) > _MAX_VALUE}
    beginnings = {
        text: list(itertools.accumulate(own, lambda before, word: hash((before, word)), initial=0))
        for text, own in words.items()
    }
    following: dict[int, set[str]] = {}  # the words that come after each beginning, by its hash
    for text, own in words.items():
        for beginning, word in zip(beginnings[text], [*own, ""], strict=True):
            following.setdefault(beginning, set()).add(word)
    parting = {
        text: [place for place, each in enumerate(own) if len(following[each]) > 1] or [len(own)]
        for text, own in beginnings.items()
    }
    width, distinct = _CUT_TO, len(set(texts))
    while True:
        cut = {t: _cut(own, parting[t], width) for t, own in words.items() if len(t) > width}
        if len(set(short := [cut.get(text, text) for text in texts])) == distinct:
            return short
        width += 4


def _cut(words: Sequence[str], needed: Sequence[int], width: int) -> str:
    """Returns the words at the `needed` places, and as many of their neighbours as fit."""

    def joined(count: int) -> str:
        kept = set(nearest[:count])
        stretches = itertools.groupby(range(len(words)), kept.__contains__)
        parts = ("".join(words[n] for n in own) if keeps else "…" for keeps, own in stretches)
        return re.sub("[. ]*…[. ]*", "…", "".join(parts))

    def distance(place: int) -> int:
        """The word before a needed one may name it, as in lr=3. Those further back say little."""
        return min(max(place - each, each - place, 4 * (each - place - 2)) for each in needed)

    nearest = sorted(range(len(words)), key=distance)
    count = len(needed)
    while count < len(words) and len(joined(count + 1)) <= width:
        count += 1
    return joined(count)
