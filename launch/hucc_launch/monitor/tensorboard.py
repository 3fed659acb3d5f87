"""Starts TensorBoard on links that name each run by its settings, and not by its id."""

import io
import logging
import re
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import werkzeug
from tensorboard import program
from werkzeug.serving import make_server

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.run_folder import app_files
from hucc_launch.monitor.access import HOST, LocalServer, Request, intercept
from hucc_launch.results.labels import short_keys, short_values
from hucc_launch.results.sweep_view import SweepView

_FIRST_PORT, _MAX_NAME_BYTES = 6006, 200


def link_runs(view: SweepView, folder: Path) -> None:
    """Makes `folder` hold a link to each run, named TASK/SETTINGS/SEED, and no others."""
    keys = short_keys(list(view.configs[0].shared))
    columns = {keys[key]: short_values([each.shared[key] for each in view.configs]) for key in keys}
    names: dict[Path, Path] = {}
    for index, config in enumerate(view.configs):
        label = ",".join(f"{key}={values[index]}" for key, values in columns.items())
        for run in (each for each in config.all_runs if each.record.attempts):
            last = run.path.name if run.seed is None else f"seed={run.seed}"
            parts = [_safe(part) for part in (config.task, label, last) if part]
            names[run.path / "tb" if run.record.is_huccs else run.path] = folder.joinpath(*parts)
    counts = Counter(names.values())
    links = {
        link.with_name(f"{link.name},{index}") if counts[link] > 1 else link: target
        for index, (target, link) in enumerate(names.items())
    }
    if (columns_folder := app_files(view.runs[0].path.parent)).exists():
        links[folder / "columns"] = columns_folder
    for link in [path for path in folder.glob("**/*") if path.is_symlink()]:
        if links.get(link) != link.readlink():
            link.unlink()
    for link, target in links.items():
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _safe(name: str) -> str:
    text = re.sub(r"[/\x00-\x1f]|^\.", "_", name)
    return text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


class LocalTensorBoard(LocalServer):
    """TensorBoard's own app, on threads of this process and behind `access.intercept`."""

    def __init__(self, view: SweepView, port: int | None) -> None:
        super().__init__(port, _FIRST_PORT)
        self._view = view
        with suppress(OSError, LaunchError):  # so that it does not open on an empty page
            view.refresh()
            self.publish()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log the token
        with redirect_stderr(io.StringIO()):  # where it says that TensorFlow is missing
            board = program.TensorBoard(server_class=self._serving)
            # The fast loader is a second server, which has no login.
            board.configure(logdir=str(self.home), load_fast="false")
            board.launch()

    def publish(self) -> None:
        """Brings the list of runs up to date."""
        link_runs(self._view, self.home)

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
