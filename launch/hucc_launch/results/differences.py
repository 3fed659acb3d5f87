"""How far each method lies from the best, by Welch's test and the interval that goes with it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hucc_launch.common.text import counted, listed
from hucc_launch.results.estimates import ALPHA, are_equal
from hucc_launch.results.standings import Entrant, Standing, racers
from hucc_launch.results.verdicts import Claim, Verdict


class Difference(NamedTuple):
    """A method's score less the best one's. Outside a race, the interval and p agree."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None


def compare_methods(entrants: Sequence[Entrant], sign: int) -> dict[Entrant, Difference]:
    """Returns each one's difference from the first, and sets its standing to agree with that.

    `sign` turns the entrants' scores back into the metric's. There are no differences if any
    method's scores are those that chose its config.
    """
    found = dict.fromkeys(entrants, Difference())
    scored = [each for each in entrants if each.moments and not each.pruned]
    if any(each.config.doubt for each in entrants):
        for each in scored:
            each.standing = Standing.UNTESTED
        return found
    tested = [e for e in scored if e.moments and e.moments.size > 1 and not e.mostly_failed]
    looks, raced = max(each.looks for each in entrants), racers(entrants)
    for each in scored:
        is_tested = each is not scored[0] and each in tested and scored[0] in tested
        tests = math.comb(len(tested), 2) * looks if is_tested else 0
        found[each] = _difference(each, scored[0], tests, sign)
        if raced:  # a race has its own test
            found[each] = found[each]._replace(p=each.p)
        elif (p := found[each].p) is not None and not (each.failed or scored[0].failed):
            if p < ALPHA:
                each.standing = Standing.WORSE
            elif each.standing is Standing.WORSE:
                each.standing = Standing.LEADING
    return found


def _difference(entrant: Entrant, best: Entrant, tests: int, sign: int) -> Difference:
    """Divides the level among `tests` tests, as Bonferroni does. With none, it has no interval."""
    from scipy import special

    assert entrant.moments
    assert best.moments
    pair = entrant.moments, best.moments
    # Over tasks, the error is that of the exact middle half, which the IQM only comes near.
    scores = [(entrant.score or 0, best.score or 0), (pair[0].mean, pair[1].mean)]
    gaps = [0.0 if are_equal(own, other) else sign * (own - other) for own, other in scores]
    errors = [each.spread / each.size**0.5 for each in pair]
    if not math.isfinite(gaps[0]):
        return Difference()
    if not (tests and (error := math.hypot(*errors))):
        return Difference(gaps[0])
    shares = ((own / error) ** 4 / (each.size - 1) for own, each in zip(errors, pair, strict=True))
    freedom = 1 / sum(shares)
    half = float(special.stdtrit(freedom, 1 - ALPHA / 2 / tests)) * error
    low, high = min(gaps) - half, max(gaps) + half
    if not math.isfinite(high - low):
        return Difference(gaps[0])
    least = max(0, min(gaps), -max(gaps))
    p = min(1.0, 2 * tests * float(special.stdtr(freedom, -least / error)))
    return Difference(gaps[0], low, high, p)


def withheld_verdict(entrants: Sequence[Entrant]) -> Verdict | None:
    """Says why methods cannot be compared, if their configs are not confirmed, or not yet."""
    configs = [each.config for each in entrants]
    if runs := {run for config in configs for run in config.awaited}:
        line = f"There is no verdict yet, with {counted(len(runs), 'run')} yet to finish."
        return Verdict(Claim.WAITING, [], [line])
    if doubts := [config.doubt for config in configs if config.doubt]:
        lines = [
            f"There is no verdict, difference or p without a confirmation: {listed(doubts, 3)}.",
            "The scores that choose a winner are too good. Tune each method in a sweep of its own, "
            "with hydra.sweeper.confirm=5.",
        ]
        return Verdict(Claim.NONE, [], lines)
    return None
