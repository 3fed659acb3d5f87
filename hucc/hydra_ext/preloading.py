"""Imports and prepares, once in a job, what each of its forked runs would otherwise repeat."""

import contextlib
import importlib
import pkgutil

import hucc
from hucc.config import parse_config
from hucc.run import installed_version

# Runs use none of the first four, and Ray is large and seldom needed.
_LEFT_OUT = (
    *("hucc.__main__", "hucc.cli", "hucc.tools", "hucc.training.metrics.live_display"),
    *("hucc.ray_worker", "hucc.training.ray"),
)
# Other packages import these only when a run first calls them.
_IMPORTED_LATE = (
    "encodings.cp437",
    "hydra._internal.logging_config",
    "hydra.utils",
    "torch.profiler._cupti_monitor",
    "tensorboard.plugins.hparams.metadata",
    "tensorboard.plugins.hparams.api_pb2",
)


def preload() -> None:
    """Imports the library. It starts no thread, touches no GPU and draws no random number."""
    _import_below(hucc.__name__)
    for name in _IMPORTED_LATE:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    parse_config({})  # reads and caches the packaged defaults
    installed_version()


def _import_below(name: str) -> None:
    try:
        module = importlib.import_module(name)
    except ImportError:  # a run that needs this module reports the missing package itself
        return
    for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if not found.name.startswith(_LEFT_OUT):
            _import_below(found.name)
