"""Keeps values from the environment out of the overrides that `hydra.sweeper.params` gives.

Hydra resolves those before a sweeper sees them, and a run's overrides are shown everywhere.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.secrets import Secrets, resolve_noting
from hucc_launch.common.settings import key_of
from hucc_launch.common.text import unescaped


class Params:
    """Puts the interpolations back. A config group's option is only a file's name, and stays."""

    def __init__(self, loader: ConfigLoader, config: DictConfig) -> None:
        self._parse, self._config = OverridesParser.create(loader).parse_override, config
        self._lines: dict[str, str] = {}  # from each resolved override to its unresolved form
        params = config.hydra.sweeper.get("params")
        written: Any = OmegaConf.to_container(params) if isinstance(params, DictConfig) else {}
        for key, text in written.items():
            secrets = Secrets()
            value = resolve_noting(secrets, params, (key,), text)
            if secrets.entries and not loader.get_group_options(key_of(key)):
                self._add(key, text, value)

    def unresolved(self, overrides: Sequence[str]) -> list[str]:
        return [self._lines.get(line, line) for line in overrides]

    def _add(self, key: str, text: str, resolved: Any) -> None:
        whole = self._parse(f"{key}={resolved}")
        try:
            pairs = zip(_values(whole), _values(self._parse(f"{key}={text}")), strict=True)
            texts = {value: self._standing_for(value, written) for value, written in pairs}
        except (HydraException, ValueError):
            raise LaunchError(
                f"hydra.sweeper.params.{key}: every report would show what {text} reads from the "
                "environment. Give each value an interpolation of its own, or if they are no "
                f"secret, let the shell expand them on the command line: {key}=$VARIABLE."
            ) from None
        self._lines |= {f"{key}={value}": f"{key}={own}" for value, own in texts.items()}
        choices = ",".join(texts.values())
        if isinstance(sweep := whole.value(), ChoiceSweep) and not sweep.simple_form:
            choices = f"choice({choices})"
        self._lines[f"{key}={resolved}"] = f"{key}={choices}"

    def _standing_for(self, value: str, written: str) -> str:
        """Returns an override's value that gives `value`, with its type, when it is resolved."""
        for text in (written, f"'${{oc.decode:{unescaped(written)}}}'"):
            with contextlib.suppress(HydraException, ValueError):
                node = OmegaConf.create([self._parse(f"x={text}").value()], parent=self._config)
                wanted = self._parse(f"x={value}").value()
                if OmegaConf.to_container(node, resolve=True) == [wanted]:
                    return text
        raise ValueError


def _values(override: Override) -> list[str]:
    if override.is_sweep_override():
        return list(override.sweep_string_iterator())
    return [str(override.input_line).partition("=")[2]]
