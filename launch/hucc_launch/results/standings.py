"""Decides which configs are still in the running, by their scores and by how often they fail."""

import enum
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hucc_launch.results.estimates import ALPHA, Moments, p_values, worse_than_first
from hucc_launch.results.races import Placing
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.sweep_view import Config

# A spread is huge if it is this many times the usual one, which is at least a share of the mean.
_HUGE, _LEAST_SPREAD = 10, 0.01
_CLEAR_GAP = 3  # in usual spreads
# If this many seeds all score below another config's worst, a sign test passes at the 5% level.
_SIGN_TEST_SEEDS = 5


class Standing(enum.StrEnum):
    LEADING = "leading"  # the first of those that were tested, or not told apart from it
    WORSE = "worse"
    UNCERTAIN = "uncertain"  # it lies far behind, and only its own spread hides that from the test
    UNTESTED = "untested"  # it has one score
    UNSCORED = "unscored"  # it has none, through no failure of its own
    FAILED = "failed"  # in half of its runs or more
    PRUNED = "pruned"

    @property
    def is_out(self) -> bool:
        """Whether the runs show that the config is not the best."""
        return self in (Standing.WORSE, Standing.FAILED, Standing.PRUNED)


@dataclass(eq=False)
class Entrant:
    """A config's evidence in one comparison, with the sign that makes higher better."""

    config: Config
    score: float | None  # by which it is ranked: its mean, or its IQM over several tasks
    moments: Moments | None
    failed: int  # the runs that failed or diverged, without the cluster's failures
    tried: int  # those, and the runs that have a score
    scores: Sequence[float] = ()  # empty if its moments are over several tasks
    pruned: bool = False
    fails_a_task: bool = False  # over several tasks: whether it has mostly failed on any
    standing: Standing = Standing.UNSCORED
    p: float | None = None  # of its difference from the first
    placing: Placing | None = None  # if a race has decided how many seeds it has

    @property
    def looks(self) -> int:
        """At how many numbers of seeds its sample could have ended."""
        return len(self.placing.contest.test.ends) if self.placing else 1

    @property
    def dropped_at(self) -> int | None:
        """After how many seeds a race by this comparison's score has dropped it."""
        return self.placing.dropped_at if self.placing and self.placing.is_decisive else None

    @property
    def failed_share(self) -> float:
        return self.failed / max(1, self.tried)

    @property
    def mostly_failed(self) -> bool:
        return self.fails_a_task or self.failed_share >= 0.5

    @property
    def order(self) -> tuple[bool, bool, bool, float]:
        """The key by which the best comes first."""
        is_stopped = self.pruned or bool(self.dropped_at)
        return not self.moments, self.mostly_failed, is_stopped, -(self.score or 0)

    @property
    def tied(self) -> bool | None:
        """Whether it is the best or cannot be told from it, or None if the runs do not show."""
        if self.standing is Standing.LEADING:
            return True
        return False if self.standing.is_out and self.tried - self.failed > 1 else None


def placing_of(runs: Iterable[Run], scoring: Scoring) -> Placing | None:
    """Returns the placing of a config that is compared by these runs."""
    own = {run.path: run.placing for run in runs}
    if not (found := next(filter(None, own.values()), None)):
        return None
    is_same = scoring[:2] == found.objective and scoring.last == 1 and not scoring.is_area
    return found._replace(is_decisive=is_same and found.runs <= own.keys())


def racers(entrants: Sequence[Entrant]) -> dict[Entrant, Placing]:
    """Returns the entrants' placings if they are those of one race, which then decides."""
    rivals = [each for each in entrants if not each.pruned]
    found = {each: each.placing for each in rivals if each.placing and each.placing.is_decisive}
    contests = {placing.contest for placing in found.values()}
    is_one = len(contests) == 1 and len(contests.pop().configs) == len(found) == len(rivals)
    return found if is_one else {}


def forget_other_races(entrants: Sequence[Entrant]) -> None:
    """Losing a race says nothing about a config's place among other rivals. Call before sorting."""
    if not racers(entrants):
        for each in entrants:
            each.placing = each.placing and each.placing._replace(is_decisive=False)


def compare(entrants: Sequence[Entrant]) -> None:
    """Sets each entrant's `standing` and `p`. They must be in order, with the best first."""
    tested, raced = dict[Entrant, Moments](), racers(entrants)
    for each in entrants:
        if each in raced and each is not entrants[0]:
            each.p = raced[each].p
        if each.mostly_failed:
            each.standing = Standing.FAILED
        elif each.pruned:
            each.standing = Standing.PRUNED
        elif each.dropped_at:
            each.standing, each.p = Standing.WORSE, raced[each].p
        elif each.moments and raced:
            each.standing = Standing.LEADING
        elif each.moments and each.moments.size > 1:
            tested[each] = each.moments
        elif each.moments:
            each.standing = Standing.UNTESTED
    if tested:
        standings, looks = _standings(tested), max(each.looks for each in tested)
        for each, p in zip(tested, p_values([*tested.values()]), strict=True):
            each.standing, each.p = standings[each], p and min(1.0, p * looks)


def _standings(tested: dict[Entrant, Moments]) -> dict[Entrant, Standing]:
    first, *others = tested
    found = _by_scores(tested)
    for each in others:
        if _chance_of_failures(each, first) <= ALPHA / len(others):
            found[each] = Standing.WORSE

    # A first with a huge spread ties with everything, so its rivals are tested among themselves.
    left = {each: tested[each] for each in others if not found[each].is_out}
    if len(left) > 1 and tested[first].spread > _HUGE * _usual_spread([*left.values()]):
        found |= _standings(left)

    # Better scores do not beat a config that fails less, unless the failures are clearly rare.
    steadier = {each: tested[each] for each in others if each.failed_share < first.failed_share}
    if steadier and found[next(iter(steadier))].is_out and not _seldom_fails(first):
        found |= _standings(steadier)
    return found


def _by_scores(tested: dict[Entrant, Moments]) -> dict[Entrant, Standing]:
    first, usual = next(iter(tested)), _usual_spread([*tested.values()])
    calm = {each: moments for each, moments in tested.items() if moments.spread <= _HUGE * usual}
    worse = _worse(calm)  # a huge spread would blunt the tests of the others, which pool it
    if wild := tested.keys() - calm.keys():
        worse |= wild & _worse(tested) | {each for each in wild if _is_below(each, first)}
    found, is_behind_a_loser = {}, False
    for each, moments in tested.items():
        is_far = each in wild and tested[first].mean - moments.mean > _CLEAR_GAP * usual
        if each in worse:
            found[each], is_behind_a_loser = Standing.WORSE, True
        else:
            found[each] = Standing.UNCERTAIN if is_far or is_behind_a_loser else Standing.LEADING
    return found


def _worse(tested: dict[Entrant, Moments]) -> set[Entrant]:
    looks = max(each.looks for each in tested)
    pairs = zip(tested, worse_than_first([*tested.values()], looks), strict=True)
    return {each for each, is_worse in pairs if is_worse}


def _usual_spread(samples: Sequence[Moments]) -> float:
    typical = statistics.median_low(each.spread for each in samples)
    return max(samples[0].spread, typical, _LEAST_SPREAD * abs(samples[0].mean))


def _is_below(entrant: Entrant, first: Entrant) -> bool:
    return len(entrant.scores) >= _SIGN_TEST_SEEDS and max(entrant.scores) < min(first.scores)


def _seldom_fails(entrant: Entrant) -> bool:
    """Whether a sign test shows that most of its runs finish."""
    ways = sum(math.comb(entrant.tried, count) for count in range(entrant.failed + 1))
    return bool(ways / 2**entrant.tried <= ALPHA)


def _chance_of_failures(entrant: Entrant, other: Entrant) -> float:
    """Returns the one-sided p of Fisher's exact test that `entrant` fails more than `other`."""
    failed = entrant.failed + other.failed
    counts = range(entrant.failed, failed + 1)
    ways = sum(math.comb(entrant.tried, n) * math.comb(other.tried, failed - n) for n in counts)
    return ways / math.comb(entrant.tried + other.tried, failed)
