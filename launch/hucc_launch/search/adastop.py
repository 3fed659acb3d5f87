"""The test that decides a race: AdaStop (Mathieu et al., 2024, https://arxiv.org/abs/2306.10882).

Two configs are compared by the difference of their summed scores, against the same difference with
each group's scores dealt out at random. Each look spends its seeds' share of the error.

The paper tests several configs by their largest difference. Here each pair has its own test, and
Holm's method divides the error, so that no pair's test depends on a third config's scores.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
_SPENT = 0.9  # of that error. The rest is for the chance in the deals, which are always the same.
MOST_CONFIGS = 50  # beyond that, too few of the deals would lie in the tail
FAILED, LOST = -math.inf, math.nan  # in place of a score
_FEWEST_DEALS, _MOST_DEALS, _DEALS_IN_TAIL = 10_000, 200_000, 100
_SMALLEST_GROUP, _LARGEST_GROUP = 3, 25
_ROOM = 1.25  # chance may repeat the real deal more often than its share
_BLOWN_UP = 1e6  # a score this many times the others' size would drown them in rounding errors

Floats = NDArray[np.float64]


class Drop(NamedTuple):
    seeds: int  # that it had by then
    rival: int  # the config that beat it
    level: float  # of their two-sided test


def fewest_seeds(configs: int) -> int:
    """Returns the length of the shortest list with which a race could drop a config."""
    return next(n for n in itertools.count(2) if _can_decide(configs, n, n))


def group_ends(configs: int, seeds: int) -> list[int]:
    """Returns the number of seeds at each look. The first is the earliest that could decide."""
    ends = [next((n for n in range(2, seeds) if _can_decide(configs, n, seeds)), seeds)]
    while ends[-1] < seeds - 1:
        ends.append(ends[-1] + min(max(_SMALLEST_GROUP, ends[-1] // 3), _LARGEST_GROUP))
    return [*ends[:-1], seeds]


def _level(configs: int, left: int) -> float:
    """Each config that is left has an equal share, and divides it among its rivals."""
    return 2 * _SPENT * ALPHA / (left * (configs - 1))


def _can_decide(configs: int, first: int, seeds: int) -> bool:
    return _ROOM * 2 / math.comb(2 * first, first) <= _level(configs, configs) * first / seeds


class SequentialTest:
    """Takes every look for which the configs that are left have their scores.

    Args:
        scores: For each config, [its first seeds, tasks], where higher is better.
        ends: The number of seeds at each look.
        by_rank: Whether the tasks' scores are on different scales.

    Attributes:
        left: The configs that have not been dropped.
        dropped: The others, in the order in which they were.
        looks: How many have been taken.
    """

    def __init__(
        self, scores: Sequence[Floats], ends: Sequence[int], by_rank: bool = False
    ) -> None:
        self._scores, self.ends, self._by_rank = scores, ends, by_rank
        self.left, self.dropped, self.looks = list(range(len(scores))), dict[int, Drop](), 0
        deals = round(_DEALS_IN_TAIL / _level(len(scores), len(scores)))
        self._deals = min(max(deals, _FEWEST_DEALS), _MOST_DEALS)
        self._groups: dict[tuple[int, int], list[Floats]] = {}
        while not self.is_over and all(len(scores[each]) >= self.due for each in self.left):
            self.looks += 1
            while len(self.left) > 1 and self._drop_one():
                pass

    @property
    def is_over(self) -> bool:
        return len(self.left) == 1 or self.looks == len(self.ends)

    @property
    def seeds(self) -> int:
        """How many seeds the latest look has taken."""
        return self.ends[self.looks - 1] if self.looks else 0

    @property
    def due(self) -> int:
        """How many seeds each config that is left should have."""
        return self.seeds if self.is_over else self.ends[self.looks]

    @functools.cached_property
    def p_values(self) -> dict[int, float]:
        """The least error, over all looks and configs, at which each could be dropped."""
        found, floor = {}, 0.0
        for loser, (seeds, rival, level) in self.dropped.items():
            least = self._least_level(rival, loser, self.ends.index(seeds) + 1, level)
            found[loser] = floor = max(floor, ALPHA * (least / level))
        for each in self.left if self.looks and len(self.left) > 1 else []:
            most = _level(len(self._scores), len(self.left)) / ALPHA
            rivals = (other for other in self.left if other != each)
            least = min(self._least_level(o, each, self.looks, most) for o in rivals)
            found[each] = max(floor, least / most)
        return found

    def _drop_one(self) -> bool:
        level = _level(len(self._scores), len(self.left))
        in_tail = level * self.seeds / self.ends[-1] * self._deals
        clear = []
        for pair in itertools.combinations(self.left, 2):
            # A few deals settle most pairs: the tail is already too full to hold the real one.
            for deals in (_FEWEST_DEALS // 20, _FEWEST_DEALS):
                leads = self._sums(*pair, self.looks, deals)[-1]
                if (abs(leads) >= abs(leads[0])).sum() > in_tail:
                    break
            else:
                clear.append((abs(leads[0]) / leads.std(), leads[0] > 0, pair))
        for _, is_first_ahead, pair in sorted(clear, reverse=True):
            if self._crossings(self._sums(*pair, self.looks, self._deals), level)[-1]:
                rival, loser = pair if is_first_ahead else pair[::-1]
                self.left.remove(loser)
                self.dropped[loser] = Drop(self.seeds, rival, level)
                return True
        return False

    def _least_level(self, rival: int, loser: int, looks: int, most: float) -> float:
        sums = self._sums(min(rival, loser), max(rival, loser), looks, self._deals)
        is_behind = sums[:, 0] > 0 if rival < loser else sums[:, 0] < 0
        low, high = 1 / self._deals, most
        for _ in range(14 if is_behind.any() else 0):
            level = math.sqrt(low * high)
            is_enough = (self._crossings(sums, level) & is_behind).any()
            low, high = (low, level) if is_enough else (level, high)
        return high

    def _crossings(self, sums: Floats, level: float) -> NDArray[np.bool_]:
        """Returns for each look whether the real difference lies beyond its boundary."""
        going, crossed = np.ones(self._deals, bool), []
        for end, sizes in zip(self.ends, abs(sums), strict=False):
            # A deal that has crossed an earlier boundary has spent its share of the error.
            staying = max(1, self._deals - int(level * end / self.ends[-1] * self._deals))
            boundary = np.partition(sizes[going], staying - 1)[staying - 1]
            is_beyond = sizes > boundary + 1e-12 * sizes.max()
            going &= ~is_beyond
            crossed.append(is_beyond[0])
        return np.array(crossed)

    def _sums(self, first: int, second: int, looks: int, deals: int) -> Floats:
        """Returns the first's lead as [looks, deals]. The first deal is the real one."""
        groups = self._groups.setdefault((first, second), [])
        for start, end in list(itertools.pairwise([0, *self.ends]))[len(groups) : looks]:
            both = np.stack([self._scores[each][start:end] for each in (first, second)])
            groups.append(_seed_scores(both, self._by_rank))
        size = max(abs(each).max(initial=0) for each in groups[:looks]) or 1
        signs = (_signs(look, len(groups[look]), self._deals)[:deals] for look in range(looks))
        return np.cumsum([own @ (each / size) for own, each in zip(signs, groups, strict=False)], 0)


def _seed_scores(both: Floats, by_rank: bool) -> Floats:
    """Returns a score for each seed of one group, from [2 configs, seeds, tasks].

    The test is exact only because nothing here depends on which config a run is of, nor on another
    group. A seed of which a run was lost counts for neither.
    """
    runs = both[:, ~np.isnan(both).any((0, 2))].reshape(-1, both.shape[2])
    if not len(runs):
        return np.zeros(0)
    if by_rank:
        ranks: Floats = np.subtract(runs[:, None] > runs, runs[:, None] < runs, dtype=float)
        return np.asarray(ranks.mean((1, 2)))
    return np.asarray(np.mean([_centred(task) for task in runs.T], 0))


def _centred(scores: Floats) -> Floats:
    """A failed run lies as far below the worst score as that lies below the best."""
    if not len(known := np.sort(scores[scores != FAILED]).clip(-1e300, 1e300)):
        return np.zeros(len(scores))
    middle, high = known[len(known) // 2], known[-1]
    low = max(known[0], middle - _BLOWN_UP * min(max(abs(middle), abs(high)) or 1, 1e300))
    failure = low - (high - low or abs(low) or 1)
    return np.asarray(np.where(scores == FAILED, failure, scores.clip(low, high)) - middle)


@functools.lru_cache(maxsize=64)
def _signs(look: int, runs: int, deals: int) -> NDArray[np.int8]:
    """Deals a group's runs out to two configs. RandomState is the same in every NumPy version."""
    places = np.random.RandomState(look).random_sample((deals, runs)).argsort(1)
    places[0] = np.arange(runs)
    return np.where(places < runs // 2, 1, -1).astype(np.int8)
