"""What the `doctor` command runs on a node."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_method
from omegaconf import DictConfig

from hucc_launch.common.machine import job_has_gpus

LISTENING = "listening"  # the probe creates this file when it is ready for its signal
_SIGNAL_WAIT_S = 90

# Returns the fields of a Finding for each of its checks.
NodeCheck = Callable[[], Sequence[tuple[str, bool | None, str]]]


class Finding(NamedTuple):
    name: str
    passed: bool | None  # None if the check was skipped
    detail: str


def probe(config: DictConfig) -> list[Finding]:
    """The doctor's task function. `config.check_node` is the dotted name of a NodeCheck."""
    return [*map(Finding._make, get_method(config.check_node)()), _await_signal()]


def check_gpus() -> list[Finding]:
    """Runs the default node checks, for an app that has none of its own."""
    package = Finding("package", True, f"the launcher, on Python {sys.version.split()[0]}")
    if not job_has_gpus():
        return [package, Finding("GPU", None, "none was asked for. Try again with gres=gpu:1")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [package, Finding("GPU", bool(visible), f"CUDA_VISIBLE_DEVICES={visible}")]


def _await_signal() -> Finding:
    heard = threading.Event()
    signal.signal(signal.SIGUSR2, lambda *_: heard.set())
    Path(HydraConfig.get().runtime.output_dir, LISTENING).touch()
    if heard.wait(_SIGNAL_WAIT_S):
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        return Finding("signal", True, "SLURM's USR2 reaches a run")
    remedy = "A `python` wrapper must `exec` its command, or runs cannot save when preempted."
    return Finding("signal", False, f"SLURM's USR2 did not arrive. {remedy}")
