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
from hucc_launch.search.space import Dimension, value_in
from hucc_launch.search.trials import RandomSearch

# Fitting a Gaussian process takes cubic time, so it gets the best trials and a sample of the rest.
_MAX_GP_TRIALS = 200
_TRIES = 8
_SCORED = (State.DONE, State.PRUNED)

Values = list[tuple[Trial, float | None]]


class _OptunaSearch(RandomSearch):
    @abc.abstractmethod
    def sampler(self, optuna: Any, seed: int) -> Any: ...

    def thinned(self, known: Values, rng: random.Random) -> Values:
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
        if len(ended) < min(10, max(4, self.search.samples // 4)) or set(ended) == {State.FAILED}:
            return
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space, rng = self.search.space, random.Random(f"{self.search.seed}/{len(trials)}")
        known = self.thinned(values_of(trials), rng)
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
            yield tuple(
                each.line(asked[each.key] if each.choices else each.text_of(asked[each.key]))
                for each in space
            )


class TreeParzen(_OptunaSearch):
    def sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True
        )


class GaussianProcess(_OptunaSearch):
    def sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.GPSampler(seed=seed, n_startup_trials=1)

    def thinned(self, known: Values, rng: random.Random) -> Values:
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


def distribution_of(key: Dimension) -> Any:
    from optuna import distributions

    if key.choices:
        return distributions.CategoricalDistribution(key.choices)
    if key.is_whole:
        return distributions.IntDistribution(int(key.low), int(key.high), key.is_log)
    return distributions.FloatDistribution(key.low, key.high, key.is_log)


def parameter_of(key: Dimension, text: str) -> str | float:
    return text if key.choices else int(text) if key.is_whole else float(text)
