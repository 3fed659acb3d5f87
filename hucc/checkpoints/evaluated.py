"""Keeps the weights that an evaluation scored: the best ones, or those of every evaluation.

These files hold what a policy needs, and not what resuming does.
"""

import logging
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hucc.agents.base import Objective
from hucc.checkpoints.store import FORMAT, read_checkpoint
from hucc.config import Config
from hucc.core.array_files import write_state
from hucc.core.damaged_files import DamagedFileError

log = logging.getLogger(__name__)

BEST = "best.npz"


class EvaluatedCheckpoints:
    def __init__(self, run_dir: Path, config: Config, objective: Objective) -> None:
        self._folder, self._config, self._objective = run_dir / "checkpoints", config, objective
        self._best: tuple[int, float] | None = None  # its step and its score

    def open(self, resumed_step: int | None) -> None:
        """Deletes the files of evaluations that resuming drops, but keeps a best one among them."""
        for path in self._folder.glob("eval-[0-9]*.npz"):
            step = path.stem.removeprefix("eval-")
            if step.isdigit() and (resumed_step is None or int(step) > resumed_step):
                path.unlink()
        if not (path := self._folder / BEST).exists():
            return
        try:
            saved = read_checkpoint(path, "step", "scores", "config")
        except DamagedFileError as error:
            log.warning("%s The next evaluation replaces it.", error)
            return
        if not self._config.checkpoint.keep_best:
            return
        if resumed_step is not None and _scoring(saved["config"]) == _scoring(
            self._config.to_dict()
        ):
            self._best = saved["step"], saved["scores"][self._objective.metric]
            return
        earlier = path.rename(path.with_stem(f"best-{saved['step']}"))
        why = "Training starts again" if resumed_step is None else "The evaluation has changed"
        log.warning("%s, so %s starts anew. The earlier file is now %s.", why, BEST, earlier.name)

    def offer(
        self, step: int, scores: Mapping[str, float], policy: Mapping[str, Any]
    ) -> list[Path]:
        """Saves the policy's state if the settings ask for it, and returns the files written."""
        settings, score = self._config.checkpoint, scores[self._objective.metric]
        paths = [self._folder / f"eval-{step}.npz"] if settings.keep_evaluated else []
        is_best = not self._best or self._objective.reaches(score, self._best[1])
        if settings.keep_best and is_best and math.isfinite(score):
            paths.append(self._folder / BEST)
            self._best = step, score
        for path in paths:
            write_state(path, {"format": FORMAT, "step": step, "scores": dict(scores), **policy})
        return paths

    def announce(self) -> None:
        if self._best:
            (step, score), metric = self._best, self._objective.metric
            log.info(
                "Best: %s %g at step %s. The best checkpoint was chosen for that score. To score "
                "it on fresh episodes: hucc eval %s",
                metric,
                score,
                f"{step:,}",
                shlex.quote(str(self._folder / BEST)),
            )


def _scoring(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config["eval"], "interval": None}
