"""The content of each Visdom environment: a sweep's overview, its metrics, and one run."""

import html
import os
from collections import Counter
from collections.abc import Iterable

from hucc_launch.common.text import PROGRAM, counted, duration, number, shown
from hucc_launch.folders.record import State
from hucc_launch.monitor import windows
from hucc_launch.monitor.windows import MEDIUM, NARROW, WIDE, Window, Windows, env_name, link
from hucc_launch.results.figures import STEPS, Axis, Panel, bands, curve, figures_of_keys
from hucc_launch.results.labels import STYLES, short_keys
from hucc_launch.results.markup import Markup, html_table, paragraphs
from hucc_launch.results.report import Report
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.series import MOST_POINTS
from hucc_launch.results.status_table import describe
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.verdicts import cautions

_ALSO_SHOWN = ("train/episode_return", "speed/steps_per_s")
_MAX_ROWS, _MAX_VIDEOS, _METRIC_POINTS = 100, 4, 100
_FIRST = (State.FAILED, State.RUNNING, State.PREEMPTED, State.DONE, State.PRUNED)


class Pages:
    """The pages for a view's present state. `env` is the overview's environment.

    Attributes:
        drawn: For each task, the runs that its curves show.
        listed: The runs in the table, each of which has a page.
    """

    def __init__(self, view: SweepView, env: str) -> None:
        self._view, self._env, self._scoring = view, env, Scoring(*view.objective)
        self._report = Report(view, self._scoring, aggregates=False)
        self._configs = {run: config for config in view.configs for run in config.all_runs}
        self.drawn = {
            task: [run for config in configs for run in config.drawn_runs]
            for task, configs in self._report.drawn.items()
        }
        # Failures come first. If not all runs fit, the best of the rest follow.
        self.listed = sorted(view.runs, key=lambda run: run.state is not State.FAILED)
        if len(self.listed) > _MAX_ROWS:
            self.listed.sort(key=lambda run: -self._scoring.so_far([run]))
            self.listed.sort(key=lambda run: (*_FIRST, run.state).index(run.state))
            del self.listed[_MAX_ROWS:]

    def run_env(self, run: Run) -> str:
        name = os.path.relpath(run.path, self._view.folders[0])
        return env_name(f"{'run' if self._env == 'main' else self._env}_{name}")

    def metrics_env(self, task: str | None) -> str:
        name, separator = ("metrics", "_") if self._env == "main" else (f"{self._env}_metrics", "-")
        return env_name(f"{name}{separator}{task}" if task else name)

    def overview(self) -> Windows:
        found = {"runs": self._table()}
        for task in self.drawn:
            name = f"objective {task}" if task else "objective"
            found[name] = self._bands(self._scoring.metric, task)
        if verdict := self._verdict():
            found["verdict"] = windows.text("verdict", verdict, NARROW)
        configs = [config for own in self._report.drawn.values() for config in own]
        if len(configs) > _MAX_VIDEOS:
            configs.sort(key=lambda config: -self._scoring.so_far(config.runs))
        for index, config in enumerate(configs[:_MAX_VIDEOS]):
            if videos := [video for run in config.drawn_runs for video in run.videos()[-1:]]:
                title = " ".join(filter(None, [config.task, config.short_label]))
                found[f"video {index}"] = windows.video(title, max(videos, key=lambda v: v.name))
        for figure in figures_of_keys(self._report):
            for index, panel in enumerate(figure.panels):
                found[f"{figure.name} {index}"] = windows.plot(figure.title, panel, NARROW)
        names = self._metric_names(c.drawn_runs[0] for c in self._report.drawn.get(None, ()))
        return found | {name: self._bands(name, None) for name in _ALSO_SHOWN if name in names}

    def metrics(self, task: str | None) -> Windows:
        """Returns a plot of every metric, with a band for each config."""
        names = self._metric_names(self.drawn[task])
        return {f"metric {name}": self._bands(name, task, is_small=True) for name in names}

    def run(self, run: Run) -> Windows:
        config, why = self._configs[run], run.status.error or run.status.note
        facts = {"run": run.path.name, "state": run.state, "why": why} | run.overrides
        rows = [[name, str(value)] for name, value in facts.items() if value]
        if len(self._view.runs) > 1:
            rows.append(["back to", link(self._env, "all runs")])
        found = {"runs": windows.text("run", html_table(["", ""], rows), NARROW)}
        if videos := run.videos():
            found["video"] = windows.video("evaluation", videos[-1])
        # Visdom's comparison of two environments keeps each curve's name and colour.
        style = self._report.styles.get(config.number, STYLES[config.number % len(STYLES)])
        seed = None if run.seed is None else f"seed {run.seed}"
        parts = config.task, config.short_label if config.shared else None, seed
        name = ", ".join(filter(None, parts)) or run.path.name
        for metric in self._metric_names([run]):
            panel = Panel(STEPS, Axis(), [curve(*run.curves.points(metric), style, name)])
            found[f"metric {metric}"] = windows.plot(metric, panel, NARROW)
        return found

    def _metric_names(self, runs: Iterable[Run]) -> list[str]:
        """Returns the runs' metrics, with the main ones first."""
        first = self._scoring.metric, "train/episode_return", "train/loss"

        def order(name: str) -> tuple[int, int, str]:
            group = name.partition("/")[0]
            return (*first, name).index(name), ("eval", "train", group).index(group), name

        return sorted({name for run in runs for name in run.curves.names}, key=order)

    def _bands(self, metric: str, task: str | None, is_small: bool = False) -> Window:
        # The legend keeps its order while the ranking changes.
        configs = sorted(self._report.drawn[task], key=lambda config: config.number)
        title = f"{task}: {metric}" if task else metric
        if len(configs) < (count := len(self._view.tasks[task])):
            title += f" (the best {len(configs)} of {count:,})"
        panel = bands(self._report, configs, metric, _METRIC_POINTS if is_small else MOST_POINTS)
        width = MEDIUM if is_small or len(self.drawn) > 1 else WIDE
        return windows.plot(title, panel, width, self._view.legend_title)

    def _verdict(self) -> str:
        markup = paragraphs(cautions(self._view), "caution")
        for ranking in self._report.rankings:
            if (first := self._report.task_sections(ranking)[0]).lines:
                markup += paragraphs([first.title], "note") + paragraphs(first.lines)
        for search in self._report.searches:
            markup += paragraphs(["The search"], "note") + paragraphs(search.lines())
        return markup

    def _table(self) -> Window:
        runs = self._view.runs
        counts = Counter(run.state for run in runs)
        order = dict.fromkeys((*_FIRST, *State))
        states = ", ".join(f"{counts[state]:,} {state}" for state in order if counts[state])
        links = ", ".join(link(self.metrics_env(task), task or "open") for task in self.drawn)
        header = ["run", "state", self._scoring.metric, "step", "settings", "why"]
        markup = f"<p>Every metric, by config: {links}</p>"
        markup += html_table(header, [self._row(run) for run in self.listed])
        if hidden := len(runs) - len(self.listed):
            markup += f"<p>And {hidden:,} more. `{PROGRAM} monitor RUN` shows any one of them.</p>"
        return windows.text(f"{counted(len(runs), 'run')}: {states}", markup, WIDE)

    def _row(self, run: Run) -> list[str]:
        facts, values = describe(run.status), self._configs[run].values
        names, score = short_keys(list(values)), run.curves.last_value(self._scoring.metric)
        settings = [f"{names[key]}={shown(v)}" for key, v in values.items() if v != run.path.name]
        if run.seed is not None:
            settings.append(f"seed={run.seed}")
        state = f"{run.state}, {duration(facts['eta_s'])} left" if facts["eta_s"] else run.state
        return [
            link(self.run_env(run), run.path.name),
            Markup(f'<b style="color:#c00">{state}</b>') if state is State.FAILED else state,
            "" if score is None else number(score),
            f"{facts['step']:,}" if facts["step"] else "",
            _wrapping(" ".join(settings)),
            _wrapping((facts["error"] or facts["note"] or "")[:200]),
        ]


def _wrapping(text: str) -> str:
    style = "overflow-wrap:anywhere;min-width:190px"
    return text and Markup(f'<div style="{style}">{html.escape(text)}</div>')
