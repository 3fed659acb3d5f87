"""Starts TensorBoard on links that name each run by its settings, and not by its id.

TensorBoard keeps the first HParams row that it reads of a run, and a run that was killed has
written no outcome. So here the rows come from the runs' records.
"""

import copy
import io
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import werkzeug
from tensorboard import default, program
from tensorboard.data.provider import TensorTimeSeries
from tensorboard.plugins.base_plugin import TBLoader
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.serving import make_server

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import varying
from hucc_launch.folders import hparams
from hucc_launch.monitor.access import HOST, LocalServer, Request, intercept
from hucc_launch.results.labels import short_keys, short_values
from hucc_launch.results.runs import Run
from hucc_launch.results.sweep_view import SweepView

_FIRST_PORT, _MAX_NAME_BYTES = 6006, 200


def _named_runs(view: SweepView, owners: dict[str, Path]) -> dict[str, Run]:
    """Returns the runs that have started, by the name TASK/SETTINGS/SEED.

    `owners` remembers which run had each name first, because TensorBoard would join two runs'
    curves if a name passed from one to the other.
    """
    keys = short_keys(list(view.configs[0].shared))
    columns = {key: short_values([each.shared[key] for each in view.configs]) for key in keys}
    named = {}
    for index, config in enumerate(view.configs):
        label = ",".join(f"{keys[key]}={columns[key][index]}" for key in config.used)
        for run in (each for each in config.all_runs if each.record.attempts):
            last = run.path.name if run.seed is None else f"seed={run.seed}"
            name = base = "/".join(_safe(part) for part in (config.task, label, last) if part)
            number = 1
            while owners.setdefault(name, run.path) != run.path:
                number += 1
                name = f"{base},{number}"
            named[name] = run
    return named


def _link(runs: Mapping[str, Run], folder: Path) -> None:
    """Makes `folder` hold a link to each run's events, and no others."""
    links = {folder / _marked(name, run): _events_of(run) for name, run in runs.items()}
    for link in [path for path in folder.glob("**/*") if path.is_symlink()]:
        if links.get(link) != link.readlink():
            link.unlink()
    for link, target in links.items():
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _marked(name: str, run: Run) -> str:
    return f"{name} {hparams.mark(run.state)}".rstrip()


def _events_of(run: Run) -> Path:
    # A record that is submitted again does not name hucc until its attempt has been set up.
    is_huccs = run.record.is_huccs or any(run.path.glob("tb/*.hucc"))
    return run.path / "tb" if is_huccs else run.path


def _safe(name: str) -> str:
    text = re.sub(r"[/\x00-\x1f]|^\.", "_", name)
    return text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


class _RecordedHParams(TBLoader):  # type: ignore[misc]
    """Loads the HParams tab with itself as the source of data, and passes on all but the rows."""

    def __init__(self) -> None:
        self.runs: Mapping[str, Run] = {}
        self.objective = ""
        self._events: Any = None

    def load(self, context: Any) -> Any:
        self._events, own = context.data_provider, copy.copy(context)
        own.data_provider = self
        return HParamsPlugin(own)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)

    def list_tensors(self, *arguments: Any, **options: Any) -> Any:
        runs = self.runs
        if not any(run.record.is_huccs for run in runs.values()):
            return self._events.list_tensors(*arguments, **options)  # another app's own rows
        keys, _ = varying([run.record.overrides for run in runs.values()])
        swept = {*keys, *(f"{key}.kind" for key in keys)}
        settings = [run.settings for run in runs.values()]
        rows = {
            _marked(name, run): hparams.row(name, run.settings, run.state)
            for name, run in runs.items()
        }
        rows[""] = hparams.columns(settings, swept, [self.objective, "time"])
        return {name: {tag: _series(row[tag]) for tag in row} for name, row in rows.items()}


def _series(entry: Any) -> Any:
    content = entry.SerializeToString()
    return TensorTimeSeries(
        max_step=0, max_wall_time=0, plugin_content=content, description="", display_name=""
    )


class LocalTensorBoard(LocalServer):
    """TensorBoard's own app, on threads of this process and behind `access.intercept`."""

    def __init__(self, view: SweepView, port: int | None) -> None:
        super().__init__(port, _FIRST_PORT)
        self._view, self._hparams = view, _RecordedHParams()
        self._owners: dict[str, Path] = {}
        with suppress(OSError, LaunchError):  # so that it does not open on an empty page
            view.refresh()
            self.publish()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log the token
        with redirect_stderr(io.StringIO()):  # where it says that TensorFlow is missing
            plugins = default.get_plugins()
            plugins[plugins.index(HParamsPlugin)] = self._hparams
            board = program.TensorBoard(plugins, server_class=self._serving)
            # The fast loader is a second server, which has no login.
            board.configure(logdir=str(self.home), load_fast="false")
            board.launch()

    def publish(self) -> None:
        """Brings the list of runs up to date."""
        runs = _named_runs(self._view, self._owners)
        self._hparams.objective, self._hparams.runs = self._view.objective[0], runs
        _link(runs, self.home)

    def _serving(self, app: Callable[..., Any], _: object) -> Any:
        @werkzeug.Request.application
        def guarded(request: werkzeug.Request) -> Any:
            headers = {name.lower(): value for name, value in request.headers}
            ports = request.environ["REMOTE_PORT"], self.port
            if answer := intercept(Request(request.environ["RAW_URI"], headers, ports), self.token):
                return werkzeug.Response(answer.text, answer.status, dict(answer.headers))
            return app

        server = make_server(HOST, self.port, guarded, threaded=True, fd=self.socket.fileno())
        return SimpleNamespace(serve_forever=server.serve_forever, get_url=lambda: "")
