"""Model-based search with Optuna's samplers, whose state is rebuilt for each trial."""

import abc
import functools
import importlib.metadata
import importlib.util
import math
import random
import statistics
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM
from hucc_launch.folders.record import Lines, State
from hucc_launch.search.history import Trial
from hucc_launch.search.keys import SweeperKeys
from hucc_launch.search.space import UNTRIED, Dimension, value_in
from hucc_launch.search.trials import RandomSearch

# Fitting a Gaussian process takes cubic time, so it gets the best trials and a sample of the rest.
_MAX_GP_TRIALS = 200
_TRIES = 8
_MAX_FIRST_TRIALS = 10  # which are random
_FAR = 100  # how many times a good score's distance from the best makes a score extreme
# Optuna's Gaussian process lists every integer of a range, so a longer one is searched as real.
_MAX_INTEGERS = 1000
_SCORED = (State.DONE, State.PRUNED)

Values = list[tuple[Trial, float | None]]


class _OptunaSearch(RandomSearch):
    @abc.abstractmethod
    def sampler(self, optuna: Any, seed: int) -> Any: ...

    def prepared(self, known: Values, rng: random.Random) -> Values:
        """Returns what the sampler is told. TPE goes by ranks, and can take everything."""
        return known

    @classmethod
    def check(cls, keys: SweeperKeys) -> None:
        super().check(keys)
        key, install = f"hydra.sweeper.search={keys.search}", "Run: pip install 'optuna>=5'"
        if importlib.util.find_spec("optuna") is None:
            raise LaunchError(f"{key}: needs {PROGRAM}'s extra `search`. {install}")
        if int((found := importlib.metadata.version("optuna")).partition(".")[0]) < 5:
            raise LaunchError(
                f"{key}: needs Optuna 5, and this is {found}. {install}. "
                "hydra-optuna-sweeper needs the older one, so give it an environment of its own."
            )

    def suggestions(self, trials: Sequence[Trial]) -> Iterator[Lines]:
        # The first trials are those of a random search, until there is something to learn from.
        ended = [trial.state for trial in trials if trial.state in (*_SCORED, State.FAILED)]
        first = min(_MAX_FIRST_TRIALS, max(4, self.search.samples // 4))
        if len(ended) < first or set(ended) == {State.FAILED}:
            return
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space, rng = self.search.space, random.Random(f"{self.search.seed}/{len(trials)}")
        if any(run.proposal.token != self.search.token for each in trials for run in each.runs):
            yield from _in_untried_parts(space, trials, rng)
        known = self.prepared(values_of(trials), rng)
        experimental = optuna.exceptions.ExperimentalWarning
        with warnings.catch_warnings(action="ignore", category=experimental):
            sampler = self.sampler(optuna, rng.getrandbits(31))
        distributions = {each.key: distribution_of(each) for each in space}
        study = optuna.create_study(direction="maximize", sampler=sampler)
        frozen_trial = functools.partial(optuna.trial.create_trial, distributions=distributions)
        for trial, value in known:
            state = optuna.trial.TrialState["RUNNING" if value is None else "COMPLETE"]
            pairs = zip(space, map(value_in, trial.config), strict=True)
            params = {each.key: parameter_of(each, text) for each, text in pairs}
            study.add_trial(frozen_trial(state=state, value=value, params=params))
        for _ in range(_TRIES):
            asked = study.ask(distributions).params
            yield tuple(each.line(text_of(each, asked[each.key])) for each in space)


class TreeParzen(_OptunaSearch):
    def sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True
        )


class GaussianProcess(_OptunaSearch):
    def sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)

    def prepared(self, known: Values, rng: random.Random) -> Values:
        scores = iter(without_extremes([score for _, score in known if score is not None]))
        known = [(trial, None if score is None else next(scores)) for trial, score in known]
        ended = sorted((p for p in known if p[1] is not None), key=lambda pair: -(pair[1] or 0))
        if len(ended) <= _MAX_GP_TRIALS:
            return known
        half = _MAX_GP_TRIALS // 2
        return ended[:half] + rng.sample(ended[half:], half) + [p for p in known if p[1] is None]

    @classmethod
    def check(cls, keys: SweeperKeys) -> None:
        super().check(keys)
        if importlib.util.find_spec("torch") is None:
            raise LaunchError(
                "hydra.sweeper.search=gp: needs torch. Install it, or use search=tpe."
            )


def _in_untried_parts(
    space: Sequence[Dimension], trials: Sequence[Trial], rng: random.Random
) -> Iterator[Lines]:
    """Yields the best config with one value from where no trial lies, as after a range was widened.

    A sampler would only creep there, because all that it knows is elsewhere.
    """
    best = max(trials, key=lambda trial: trial.score if trial.state is State.DONE else -math.inf)
    for index, key in enumerate(space):
        if key.is_categorical:
            continue
        places = [key.fraction_of(value_in(trial.config[index])) for trial in trials]
        for start, end in ((0, min(places)), (max(places), 1)):
            if end - start >= UNTRIED:
                line = key.line(key.at(start + rng.random() * (end - start)))
                yield (*best.config[:index], line, *best.config[index + 1 :])


def values_of(trials: Sequence[Trial]) -> Values:
    """Returns what a sampler learns from each trial. None means that it is under way.

    A pruned trial is no better than the median finished one, and a failed one is worse than all.
    """
    done = [trial.score for trial in trials if trial.state is State.DONE]
    ceiling = statistics.median(done) if done else math.inf
    scores = [t.score for t in trials if t.state in _SCORED and not math.isnan(t.score)]
    low, high = min(scores, default=0), max(scores, default=0)

    def value(state: State, score: float) -> float | None:
        if state is State.RUNNING:
            return None
        if state is State.FAILED or math.isnan(score):
            return low - (0.1 * (high - low) or 1)
        return score if state is State.DONE else min(score, ceiling)

    return [(t, value(t.state, t.score)) for t in trials if t.state is not State.CANCELLED]


def without_extremes(scores: Sequence[float]) -> list[float]:
    """Moves scores to just beyond the others, if those would all look equal beside them.

    The scale is how far the best lies above a merely good score. That is the second best of the
    first trials, which are spread over the space, or the median if most of those blew up.
    Ranks would do too, but they lose the shape that lets a Gaussian process find the optimum.
    """
    if len(distinct := sorted(set(scores), reverse=True)) < 3:
        return list(scores)
    (best, second, third), median = distinct[:3], statistics.median_high(scores)
    if best - second > _FAR * (spread := second - min(median, third)):
        best = second + spread
    good = min(second, max(sorted(scores[:_MAX_FIRST_TRIALS])[-2], median))
    worst = min(score for score in scores if best - score <= _FAR * (best - good))
    return [min(max(score, worst - 0.1 * (best - worst)), best) for score in scores]


def distribution_of(key: Dimension) -> Any:
    from optuna import distributions

    if key.is_categorical:
        return distributions.CategoricalDistribution(key.choices)
    if not key.values:
        return distributions.FloatDistribution(key.low, key.high, key.is_log)
    low, high = (0, len(key.choices) - 1) if key.choices else (int(key.low), int(key.high))
    if high - low > _MAX_INTEGERS:
        return distributions.FloatDistribution(low, high, key.is_log)
    return distributions.IntDistribution(low, high, key.is_log)


def parameter_of(key: Dimension, text: str) -> str | float:
    """Returns what Optuna calls a value. For a range with a step, that is its position."""
    if key.choices:
        return text if key.is_categorical else key.choices.index(text)
    return int(text) if key.is_whole else float(text)


def text_of(key: Dimension, parameter: Any) -> str:
    if key.choices:
        return str(parameter) if key.is_categorical else key.choices[round(parameter)]
    return key.text_of(round(parameter) if key.is_whole else parameter)
