"""Imports and prepares, once in a job, what each of its forked runs would otherwise repeat."""

import importlib
import pkgutil

import hucc

# No run uses the first two, and the others import optional packages that few runs need.
_LEFT_OUT = ("hucc.__main__", "hucc.cli", "hucc.tools", "hucc.training.ray")


def preload() -> None:
    """Imports the library. It starts no thread, touches no GPU and draws no random number."""
    _import_below(hucc.__name__)


def _import_below(name: str) -> None:
    try:
        module = importlib.import_module(name)
    except ImportError:  # a run that needs this module reports the missing package itself
        return
    for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if not found.name.startswith(_LEFT_OUT):
            _import_below(found.name)
