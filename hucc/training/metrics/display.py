"""Shows a run's progress, as a live display on a terminal and as plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Mapping
from typing import Self

from hucc_launch.common.text import number

log = logging.getLogger(__name__)

_LINE_INTERVAL_S = 10.0
_LINE_METRIC_PREFIXES = ("eval/", "train/episode_return", "train/loss")


class ConsoleHandler(logging.Handler):
    """Prints to the current `sys.stdout`, so that lines appear above a live display."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "shown_live", False):
            return
        warning = "warning: " if record.levelno == logging.WARNING else ""
        record = logging.makeLogRecord(vars(record) | {"msg": f"{warning}{record.msg}"})
        try:
            print(self.format(record), file=sys.stdout, flush=True)
        except OSError:  # a closed pipe or terminal must not end the run
            return


class Display:
    def __init__(self, max_steps: int, unit: str, may_be_live: bool = True) -> None:
        self._max_steps, self._unit = max_steps, unit
        self._step = 0
        self._values: dict[str, float] = {}
        self._last_line = time.monotonic()
        self._live = None
        if may_be_live and ((sys.stdout and sys.stdout.isatty()) or "IPython" in sys.modules):
            # Imported here, so that a sweep's runs do without rich.
            from hucc.training.metrics.live_display import live_display

            self._live = live_display(max_steps, unit, lambda: (self._step, self._values))

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, step: int, values: Mapping[str, float]) -> None:
        """Updates the display. It is cheap enough to call in every iteration of the loop.

        New evaluation scores are logged if a second has passed since the last line.
        """
        self._step = step
        if values:
            kept = {name: value for name, value in values.items() if not name.startswith("time/")}
            # A new dict, because another thread reads the old one.
            self._values = self._values | kept
        scored = any(name.startswith("eval/") for name in values)
        if time.monotonic() - self._last_line > (1 if scored else _LINE_INTERVAL_S):
            self._last_line = time.monotonic()
            shown = [
                f"{name} {number(value)}"
                for name, value in sorted(self._values.items())
                if name.startswith(_LINE_METRIC_PREFIXES) and not name.endswith(("_std", "_length"))
            ]
            line = "  ".join([f"{step:,} / {self._max_steps:,} {self._unit}", *shown])
            log.info(line, extra={"shown_live": bool(self._live)})
