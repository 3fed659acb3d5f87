"""Simulates how often a report's intervals, verdicts and importances are right, beside peers'."""

import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from common import print_table
from known_sweeps import simulate
from processes import peer_command, timed
from report_cost import add_run
from scipy import stats

from hucc_launch.results.aggregates import Cell, Overall
from hucc_launch.results.effects import effects
from hucc_launch.results.estimates import Moments, estimate
from hucc_launch.results.ranking import Sample
from hucc_launch.results.report import Report
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.series import Floats
from hucc_launch.results.standings import Entrant, compare
from hucc_launch.results.sweep_view import Config, SweepView
from hucc_launch.results.verdicts import Claim
from hucc_launch.search.space import Dimension

SWEEPS, SEARCHES, SEEDS, CONFIGS = 4000, 20, (3, 5, 10, 20), (2, 5, 20)
KNOWN_SWEEPS, GAPS, TASKS = 1000, (0.25, 1, 4, 8), (2, 5, 26)
rng = np.random.default_rng(0)
Draw = Callable[[tuple[int, ...]], Floats]
# Each kind of score, with its true mean.
KINDS: dict[str, tuple[Draw, float]] = {
    "normal": (lambda shape: rng.normal(size=shape), 0),
    "skewed (exponential)": (lambda shape: rng.exponential(size=shape), 1),
    "two peaks (a fifth fail)": (lambda shape: rng.normal(rng.random(shape) > 0.2, 0.05), 0.8),
}


def coverage(draw: Draw, mean: float, seeds: int) -> float:
    found = map(estimate, draw((SWEEPS, seeds)))
    return float(np.mean([(each.ci_low or 0) <= mean <= (each.ci_high or 0) for each in found]))


def best_first(sweeps: Floats) -> Any:
    return np.take_along_axis(sweeps, np.argsort(-sweeps.mean(2))[..., None], 1)


def our_test(scores: Floats) -> Sequence[bool]:
    pairs = ((Moments.of(own), own) for own in scores.tolist())
    entrants = [Entrant(Config({}), each.mean, each, 0, len(own), own) for each, own in pairs]
    compare(entrants)
    return [each.standing.is_out for each in entrants[1:]]


def false_verdicts(draw: Draw, configs: int, seeds: int) -> float:
    ranked = best_first(draw((SWEEPS, configs, seeds)))
    return float(np.mean([any(our_test(each)) for each in ranked]))


def welch_holm(scores: Floats) -> Sequence[bool]:
    """Steps down over the pairs that remain, which is Shaffer's stronger form of Holm's method."""
    p = np.sort(stats.ttest_ind(scores[:1], scores[1:], axis=1, equal_var=False).pvalue)
    levels = [0.05 / math.comb(left, 2) for left in range(len(scores), 1, -1)]
    return list(np.logical_and.accumulate(p <= levels))


def tukey(scores: Floats) -> Sequence[bool]:
    """Gives the verdicts of scipy.stats.tukey_hsd, without its integral for every pair."""
    configs, seeds = scores.shape
    error = math.sqrt(scores.var(1, ddof=1).mean() / seeds)
    return list(scores[0].mean() - scores[1:].mean(1) > _range(configs, seeds) * error)


@functools.cache
def _range(configs: int, seeds: int) -> float:
    return float(stats.studentized_range.ppf(0.95, configs, configs * (seeds - 1)))


def beside_textbook_tests() -> list[list[str]]:
    """Returns each test's false verdicts and missed gaps, with 20 configs of 3 seeds."""
    shape = SWEEPS, 20, 3
    leads = np.eye(20)[0, :, None]
    unequal = rng.normal(size=shape) * rng.lognormal(size=(SWEEPS, 20, 1))
    equal = [rng.normal(size=shape), unequal, KINDS["two peaks (a fifth fail)"][0](shape)]
    unlike = [rng.normal(gap * leads, size=shape) for gap in (4, 8)]
    tests: dict[str, Callable[[Any], Sequence[bool]]] = {
        "hucc's verdict": our_test,
        "Welch's, with Holm's correction": welch_holm,
        "Tukey's": tukey,
    }
    rows = []
    for name, test in tests.items():
        false = [np.mean([any(test(each)) for each in best_first(sweeps)]) for sweeps in equal]
        missed = [1 - np.mean([test(each) for each in best_first(sweeps)]) for sweeps in unlike]
        rows.append([name, *(f"{rate:.1%}" for rate in false + missed)])
    return rows


def amid_mishaps(folder: Path, gap: float) -> list[str]:
    found = simulate(folder, gap, KNOWN_SWEEPS)
    shares = [found[key] / KNOWN_SWEEPS for key in ("wrong", "right", Claim.WAITING)]
    shares += [found[f"{key} held"] / found[key] for key in ("means", "IQMs")]
    return [f"{gap:g} SD", *(f"{share:.1%}" for share in shares)]


def iqm_coverage(tasks: int, seeds: int) -> str:
    """Returns how often hucc's interval holds the true IQM, and how often rliable's method does."""
    quantiles, held = stats.norm.ppf((np.arange(400) + 0.5) / 400), []
    for means in rng.normal(size=(KNOWN_SWEEPS, tasks, 1)):
        scores, true = rng.normal(means, 1, (tasks, seeds)), _iqm(np.ravel(means + quantiles))
        cells = {str(task): Cell(Sample(scores=own)) for task, own in enumerate(scores.tolist())}
        row = Overall(Config({}), cells, dict.fromkeys(cells, float))
        resampled = np.concatenate([rng.choice(own, (1000, seeds)) for own in scores], 1)
        low, high = np.quantile(_iqm(resampled), [0.025, 0.975])
        held.append([row.low <= true <= row.high, low <= true <= high])
    return "{:.1%} ({:.1%})".format(*np.mean(held, 0))


def _iqm(scores: Floats) -> Any:
    return stats.trim_mean(scores, 0.25, axis=-1)


def importance_of_idle_keys(sampler: Any, trials: int) -> list[float]:
    """Returns the share that hucc and Optuna give to the two of four keys that have no effect."""
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for _ in range(trials):
        trial = study.ask()
        a, b, _, _ = (trial.suggest_float(key, 0, 1) for key in "abcd")
        study.tell(trial, -4 * (a - 0.7) ** 2 - 2 * (b - 0.3) ** 2 + rng.normal(0, 0.05))
    configs = [[str(value) for value in trial.params.values()] for trial in study.trials]
    space = [Dimension(key, low=0, high=1) for key in "abcd"]
    found = effects(space, configs, [trial.value for trial in study.trials])
    ours, theirs = (
        [e.importance for e in found or ()],
        optuna.importance.get_param_importances(study),
    )
    return [sum(ours[2:]) / sum(ours), theirs["c"] + theirs["d"]]


def beside_optuna() -> list[list[str]]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = {"random": optuna.samplers.RandomSampler, "TPE": optuna.samplers.TPESampler}
    rows = []
    for (name, sampler), trials in itertools.product(samplers.items(), (30, 100)):
        shares = [importance_of_idle_keys(sampler(seed=seed), trials) for seed in range(SEARCHES)]
        rows.append([f"{name}, {trials} trials", *(f"{x:.0%}" for x in np.mean(shares, 0))])
    return rows


def differences_from_rliable(folder: Path) -> list[list[str]]:
    scores = np.random.default_rng(0).beta(2, 2, (2, 5, 6)).round(2) + np.array([[[0.1]], [[0]]])
    for (agent, seed, task), score in np.ndenumerate(scores):
        config = {"agent": agent, "env": f"task{task}", "seed": seed}
        add_run(folder / f"{agent}-{seed}-{task}", config, f'{{"step": 1, "score": {score}}}\n')
    (scale := folder / "scale.csv").write_text("".join(f"task{t},0,1\n" for t in range(6)))
    (view := SweepView(folder)).refresh()
    overall = Report(view, Scoring("score", True), scale).overall
    assert overall
    first, second = sorted(overall.rows, key=lambda row: row.config.shared["agent"])
    thresholds = np.linspace(0, 1, 5)
    ours: dict[str, Any] = {
        "IQM": [first.iqm],
        "its interval": [first.low, first.high],
        "probability of improvement": [first.improvement_over(second)],
        "profile": first.profile(thresholds),
    }
    theirs = timed(peer_command("rliable", scores.tolist(), thresholds.tolist()))[1]
    return [
        [name, *(", ".join(f"{value:.4f}" for value in each[name]) for each in (ours, theirs))]
        for name in ours
    ]


def main() -> None:
    header = ["Scores", "Measure", *(f"{count} seeds" for count in SEEDS)]
    rows = []
    for name, (draw, mean) in KINDS.items():
        rows.append(
            [
                name,
                "the interval holds the mean",
                *(f"{coverage(draw, mean, n):.1%}" for n in SEEDS),
            ]
        )
        for configs in CONFIGS:
            rates = (f"{false_verdicts(draw, configs, n):.1%}" for n in SEEDS)
            rows.append(["", f"a false verdict among {configs} configs", *rates])
    print_table(header, rows, "coverage")
    false = [f"False: {kind}" for kind in ("normal", "unequal spreads", "two peaks")]
    print_table(["Test", *false, "Missed: 4 SD", "Missed: 8 SD"], beside_textbook_tests(), "tests")
    rows = [[str(tasks), *(iqm_coverage(tasks, n) for n in SEEDS[:3])] for tasks in TASKS]
    print_table(["Tasks", *header[2:5]], rows, "iqm")
    with tempfile.TemporaryDirectory() as name:
        rows = [amid_mishaps(Path(name), gap) for gap in GAPS]
    named = "Names a wrong config", "Names the best", "Waits"
    print_table(["Lead", *named, "Mean in interval", "IQM in interval"], rows, "mishaps")
    print_table(["Search", "hucc", "Optuna"], beside_optuna(), "importance")
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ["Aggregate", "hucc", "rliable"], differences_from_rliable(Path(name)), "rliable"
        )


if __name__ == "__main__":
    main()
