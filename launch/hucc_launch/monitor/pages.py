"""The content of each Visdom environment: a sweep's overview, its metrics, and one run."""

import itertools
import os
from collections.abc import Iterable

from hucc_launch.common.text import shown
from hucc_launch.jobs.failures import failure_lines
from hucc_launch.monitor import windows
from hucc_launch.monitor.table import outcome, runs_table, text_of
from hucc_launch.monitor.windows import (
    BESIDE_WIDE,
    FULL,
    MEDIUM,
    NARROW,
    SMALL,
    WIDE,
    Window,
    Windows,
    env_name,
    link,
)
from hucc_launch.results.figures import band_note, bands, curves_panel
from hucc_launch.results.key_figures import figures_of_keys
from hucc_launch.results.labels import STYLES, Style
from hucc_launch.results.markup import html_table, paragraphs
from hucc_launch.results.panels import Axis, Panel, curve, step_axis
from hucc_launch.results.report import Report
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.series import MOST_POINTS
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.verdicts import cautions

_ALSO_SHOWN = ("train/episode_return", "speed/steps_per_s")
_MAX_VIDEOS, _METRIC_POINTS = 4, 100
_TASKS_ABOVE_TABLE = 5
_LINE_HEIGHT = 30  # of a window with one line


def notice(why: str) -> Windows:
    """Returns the overview of a folder that has nothing to show."""
    lines = paragraphs([why, "This page fills by itself once there are runs to show."])
    return {"runs": windows.text("nothing to show", lines, FULL, 2 * _LINE_HEIGHT)}


class Pages:
    """The pages for a view's present state, each with its windows in the order of the screen.

    `env` is the overview's environment. Curves keep the colours that they had in `earlier` pages.

    Attributes:
        drawn: For each task, the runs that its curves show.
    """

    def __init__(self, view: SweepView, env: str, earlier: "Pages | None" = None) -> None:
        self._view, self._env, self._scoring = view, env, Scoring(*view.objective)
        self._report = Report(view, self._scoring)
        self._configs = {run: config for config in view.configs for run in config.all_runs}
        self.drawn = {
            task: [run for config in configs for run in config.drawn_runs]
            for task, configs in self._report.drawn.items()
        }
        if earlier:
            self._keep_styles(earlier)

    def _keep_styles(self, earlier: "Pages") -> None:
        """Configs are numbered anew when runs go, so each finds its earlier style by its runs."""
        styles = self._report.styles
        kept: dict[int, Style] = {}
        for run, config in self._configs.items():
            before = earlier._configs.get(run)
            style = earlier._report.styles.get(before.number) if before else None
            if style and config.number in styles and style not in kept.values():
                kept.setdefault(config.number, style)
        for number, own in styles.items():
            free = (style for style in (own, *STYLES) if style not in kept.values())
            kept.setdefault(number, next(free, own))
        styles.update(kept)

    def run_env(self, run: Run) -> str:
        name = os.path.relpath(run.path, self._view.folders[0])
        return env_name(f"{'run' if self._env == 'main' else self._env}_{name}")

    def metrics_env(self, task: str | None) -> str:
        name, separator = ("metrics", "_") if self._env == "main" else (f"{self._env}_metrics", "-")
        return env_name(f"{name}{separator}{task}" if task else name)

    def overview(self) -> Windows:
        curves = [
            (f"objective {task}" if task else "objective", self._bands(self._scoring.metric, task))
            for task in self.drawn
        ]
        found = dict(curves[:1])
        if verdict := self._verdict():
            width = MEDIUM if len(curves) > 1 else BESIDE_WIDE
            found["verdict"] = windows.text("verdict", verdict, width)
        found |= self._videos() | dict(curves[1:_TASKS_ABOVE_TABLE])
        links = ", ".join(link(self.metrics_env(task), task or "open") for task in self.drawn)
        links = f"<span>Every metric, by config: {links}</span>"
        found["runs"] = runs_table(self._configs, self._scoring, self.run_env, links)
        found |= dict(curves[_TASKS_ABOVE_TABLE:])
        for figure in figures_of_keys(self._report):
            for index, panel in enumerate(figure.panels):
                found[f"{figure.name} {index}"] = windows.plot(figure.title, panel, NARROW)
        names = self._metric_names(c.drawn_runs[0] for c in self._report.drawn.get(None, ()))
        return found | {name: self._bands(name, None) for name in _ALSO_SHOWN if name in names}

    def _videos(self) -> Windows:
        """Returns the latest videos of the best configs. Each task has one before any has two."""
        found: Windows = {}
        ranks = itertools.zip_longest(*self._report.drawn.values())
        for config in itertools.islice(filter(None, itertools.chain(*ranks)), _MAX_VIDEOS):
            if videos := [video for run in config.drawn_runs for video in run.videos()[-1:]]:
                title = " ".join(filter(None, [config.task, config.short_label]))
                latest = max(videos, key=lambda video: video.name)
                found[f"video {len(found)}"] = windows.video(title, latest, SMALL)
        return found

    def metrics(self, task: str | None) -> Windows:
        """Returns a plot of every metric, with a band for each config."""
        names = self._metric_names(self.drawn[task])
        found = {"back": windows.text(task or "", link(self._env, "All runs"), FULL, _LINE_HEIGHT)}
        return found | {f"metric {name}": self._bands(name, task, is_small=True) for name in names}

    def run(self, run: Run) -> Windows:
        config, metric = self._configs[run], self._scoring.metric
        # Visdom's comparison of two environments keeps each curve's name and colour.
        style = self._report.styles.get(config.number, STYLES[config.number % len(STYLES)])
        seed = None if run.seed is None else f"seed {run.seed}"
        parts = config.task, config.short_label if config.shared else None, seed
        name, plots = ", ".join(filter(None, parts)) or run.path.name, {}
        scores = [metric] if run.record.objective else []  # it has its place before its first value
        steps = step_axis([run.record])
        for each in dict.fromkeys([*scores, *self._metric_names([run])]):
            panel = Panel(steps, Axis(), [curve(*run.curves.points(each), style, name)])
            plots[f"metric {each}"] = windows.plot(
                each, panel, NARROW, hovers={name: run.path.name}
            )
        found = dict(list(plots.items())[:1])
        if videos := run.videos():
            found["video"] = windows.video("evaluation", videos[-1], NARROW)
        cells = outcome(run, metric, steps.label).items()
        facts = [[key, text_of(cell)] for key, cell in cells if cell]
        markup = html_table(["", ""], facts + [[key, text] for key, text in run.overrides.items()])
        if len(self._view.runs) > 1:
            markup = link(self._env, "All runs") + markup
        found["runs"] = windows.text("run", markup, NARROW)
        if settings := [[key, shown(value)] for key, value in run.settings.items()]:
            found["config"] = windows.text("config", html_table(["", ""], settings), NARROW)
        return found | plots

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
        found = bands(configs, metric, most_points=_METRIC_POINTS if is_small else MOST_POINTS)
        panel = curves_panel(self._report, found, metric)
        width = MEDIUM if is_small or len(self.drawn) > 1 else WIDE
        if any(config.fresh for config in configs):
            title += "; a confirmed config shows its fresh seeds"
        hovers = {
            c.short_label: f"{c.whole_label} (fresh seeds)" if c.fresh else c.whole_label
            for c in configs
        }
        return windows.plot(title, panel, width, self._view.legend_title, hovers, band_note(found))

    def _verdict(self) -> str:
        markup = paragraphs(cautions(self._view), "caution")
        for section in self._report.verdicts():
            markup += paragraphs([section.title], "note")
            markup += paragraphs(section.lines[:1], "claim") + paragraphs(section.lines[1:])
        if failures := failure_lines([run.status for run in self._view.runs]):
            markup += paragraphs(["Failures"], "note") + paragraphs(failures)
        for search in self._report.searches:
            markup += paragraphs(["The search"], "note") + paragraphs(search.lines())
        return markup
