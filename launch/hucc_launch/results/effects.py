"""Estimates how much each key of a search matters, from its trials.

Optuna's estimate is misled by an adaptive search: after 100 trials of TPE, it gives 25% of the
importance to keys that have no effect, and this fit 3%. See benchmarks/report_statistics.py.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hucc_launch.results.series import Floats
from hucc_launch.search.space import Dimension

_TRIALS_PER_TERM, _MAX_KNOTS, _CURVE_POINTS = 2, 4, 41


class Effect(NamedTuple):
    """A key's share in the variance of the trials' ranks, and its fitted effect on the score."""

    importance: float
    values: list[str]
    scores: Floats  # at those values, with the other keys averaged over the trials


def effects(
    space: Sequence[Dimension], configs: Sequence[Sequence[str]], scores: Sequence[float]
) -> list[Effect] | None:
    """Fits a sum of one curve for each key. Returns None if there are too few trials.

    A key's importance is how much the fit loses without it. An adaptive search moves all keys
    towards good values together, so judging each key alone would make all of them look important.
    Ranks keep one extreme trial from deciding the result. `configs` holds each trial's values.
    """
    y = np.asarray(scores, np.float64)
    ordered = np.sort(y)
    ranks = (ordered.searchsorted(y) + ordered.searchsorted(y, "right") - len(y)).astype(float)
    columns = list(zip(*configs, strict=True))
    affordable = (len(y) - 3) // _TRIALS_PER_TERM // len(space)  # terms for each key
    knots = min(max(affordable - 2, 0), _MAX_KNOTS)
    blocks = [_terms(key, seen, seen, knots) for key, seen in zip(space, columns, strict=True)]
    owners = np.repeat(range(-1, len(space)), [1, *(block.shape[1] for block in blocks)])
    design = np.concatenate([np.ones((len(y), 1)), *blocks], 1)
    if len(y) <= _TRIALS_PER_TERM * len(owners) or not ranks.any():
        return None
    weights, unexplained = np.linalg.lstsq(design, y, rcond=None)[0], _unexplained(design, ranks)
    found = []
    for index, (key, seen) in enumerate(zip(space, columns, strict=True)):
        lost = min(1, _unexplained(design[:, owners != index], ranks)) - unexplained
        values = _spanning(key, seen)
        terms = _terms(key, values, seen, knots) - blocks[index].mean(0)
        found.append(Effect(max(0.0, lost), values, y.mean() + terms @ weights[owners == index]))
    return found


def _terms(key: Dimension, values: Sequence[str], seen: Sequence[str], knots: int) -> Floats:
    """Returns a row for each value: a term for each further choice, or a quadratic spline's."""
    if key.is_categorical:
        return np.array([[value == each for each in key.choices[1:]] for value in values], float)
    x = np.array([[key.fraction_of(value)] for value in values])
    places = np.quantile([*map(key.fraction_of, seen)], np.linspace(0, 1, knots + 2)[1:-1])
    return np.concatenate([x, x**2, (x - places).clip(min=0) ** 2], 1)


def _spanning(key: Dimension, seen: Sequence[str]) -> list[str]:
    """Returns evenly spaced values over the part of the key's range that the trials have seen."""
    if key.is_categorical:
        return [each for each in key.choices if each in seen]
    fractions = [key.fraction_of(each) for each in seen]
    grid = np.linspace(min(fractions), max(fractions), _CURVE_POINTS).clip(max=1 - 1e-9)
    return list(dict.fromkeys(map(key.at, grid)))


def _unexplained(design: Floats, target: Floats) -> float:
    """Returns one minus the fit's adjusted R squared."""
    weights, _, rank, _ = np.linalg.lstsq(design, target, rcond=None)
    residual = ((target - design @ weights) ** 2).sum() / (len(target) - rank)
    return float(residual / target.var(ddof=1))
