"""The table of runs. It is sent whole as data, which page.js sorts, filters and draws by pages."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from hucc_launch.common.text import counted, duration, number, printable, shown
from hucc_launch.folders.record import State, step_name
from hucc_launch.monitor import windows
from hucc_launch.results.labels import short_keys
from hucc_launch.results.runs import Run
from hucc_launch.results.scoring import Scoring
from hucc_launch.results.status_table import describe
from hucc_launch.results.sweep_view import Config

Cell = str | tuple[str, float]  # a text, or a text and the number by which it sorts

_FIRST = (State.FAILED, State.RUNNING, State.PREEMPTED, State.DONE, State.PRUNED)
_STATES = list(dict.fromkeys((*_FIRST, *State)))
_MAX_WHY = 200
# What `describe` has read from each run's files, and the run's `changes` at that time.
_described: WeakKeyDictionary[Run, tuple[int, dict[str, Any]]] = WeakKeyDictionary()


def outcome(run: Run, metric: str, step: str) -> dict[str, Cell]:
    """Returns how a run stands, by the table's headings. What it lacks is ""."""
    if run not in _described or _described[run][0] != run.changes:
        _described[run] = run.changes, describe(run.status)
    facts, score = _described[run][1], run.curves.last_value(metric)
    state = f"{run.state}, {duration(facts['eta_s'])} left" if facts["eta_s"] else run.state
    return {
        "run": run.path.name,
        "state": (state, _STATES.index(run.state)),
        metric: "" if score is None else _cell(number(score), score),
        step: _cell(f"{facts['step']:,}", facts["step"]) if facts["step"] else "",
        "stage": "confirmation" if run.is_confirmation else "",
        "starts": _cell(str(starts), starts) if (starts := facts["attempts"]) > 1 else "",
        "why": facts["error"] or facts["note"] or "",
    }


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]


def runs_table(
    configs: Mapping[Run, Config], scoring: Scoring, env_of: Callable[[Run], str], links: str
) -> windows.Window:
    """Returns the window, in which each run links to its environment. `links` stand above it."""

    def order(run: Run) -> tuple[int, bool, str, float]:
        score = scoring.so_far([run]) if run.state.is_final else 0  # or else the rows would jump
        return _STATES.index(run.state), not run.is_confirmation, configs[run].task or "", -score

    runs = sorted(configs, key=order)
    step = step_name(run.record for run in runs if run.curves.last_row())
    outcomes = [outcome(run, scoring.metric, step) for run in runs]
    columns = {name: [each[name] for each in outcomes] for name in outcomes[0]}
    why = [printable(text_of(cell))[:_MAX_WHY] for cell in columns.pop("why")]
    for key, name in short_keys(list(configs[runs[0]].values)).items():
        cells = [_setting(configs[run].values[key]) for run in runs]
        if cells != columns["run"]:
            columns[f"{key} (key)" if name in (*columns, "seed", "why") else name] = cells
    columns |= {"seed": [run.seed or "" for run in runs], "why": [*why]}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    rows = list(zip(map(env_of, runs), zip(*columns.values(), strict=True), strict=True))
    data = json.dumps({"header": list(columns), "rows": rows}, separators=(",", ":"))
    data = data.replace("<", r"\u003c")  # so that no text can end the element
    markup = (
        f'<hucc-runs><script type="application/json">{data}</script><div>{links}</div></hucc-runs>'
    )
    counts = Counter(run.state for run in runs)
    states = ", ".join(f"{counts[state]:,} {state}" for state in _STATES if counts[state])
    return windows.text(f"{counted(len(runs), 'run')}: {states}", markup, windows.FULL)


def _setting(value: Any) -> Cell:
    if type(value) in (int, float):
        return _cell(shown(value), value)
    return "" if value is None else printable(shown(value))


def _cell(text: str, value: float) -> Cell:
    return (text, value) if math.isfinite(value) else text
