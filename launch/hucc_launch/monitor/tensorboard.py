"""Starts TensorBoard on links that name each run by its settings, and not by its id."""

import importlib.util
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from hucc_launch.common.errors import LaunchError
from hucc_launch.folders.run_folder import app_files
from hucc_launch.monitor.server import LocalServer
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
    """`publish` brings its list of runs up to date."""

    def __init__(self, view: SweepView, port: int | None) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise LaunchError("--tensorboard: it is not installed. Run: pip install tensorboard")
        super().__init__("TensorBoard", "hucc_launch.monitor.serve_tensorboard", port, _FIRST_PORT)
        self._view, self._links = view, self.home / "runs"
        self._links.mkdir()

    def publish(self) -> None:
        link_runs(self._view, self._links)

    def _prepare(self) -> tuple[Sequence[str], Mapping[str, str]]:
        return [str(self._links)], {}
