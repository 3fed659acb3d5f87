"""Every use of Hydra's private API in the launcher. Both are the same in Hydra 1.3 and 1.4."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

# Hydra's public `run_job` needs the callbacks, which only this class makes.
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins

__all__ = ["Callbacks", "replace_sweeps"]


def replace_sweeps(replacement: Callable[[Any], None]) -> Callable[[], None]:
    """Makes a program call `replacement(task)` where it would start a sweep with this launcher.

    Hydra has no hook with which to run an app on a config that is already composed. Returns a
    function that undoes the change.
    """
    main: Any = importlib.import_module("hydra.main")
    plugins: Any = Plugins
    run_hydra, instantiate = main._run_hydra, plugins.instantiate_sweeper

    def instantiate_sweeper(self: Plugins, **named: Any) -> Any:
        """hydra-zen's `launch` starts here, and not in `@hydra.main`."""
        if ".hucc_plugins." not in named["config"].hydra.launcher._target_:
            return instantiate(self, **named)
        replacement(named["task_function"])
        return SimpleNamespace(sweep=lambda arguments: [[]])

    def restore() -> None:
        main._run_hydra, plugins.instantiate_sweeper = run_hydra, instantiate

    main._run_hydra = lambda task_function, **_: replacement(task_function)
    plugins.instantiate_sweeper = instantiate_sweeper
    return restore
