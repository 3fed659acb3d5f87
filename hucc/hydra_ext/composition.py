"""Composes a config from conf/ with Hydra, inside or outside a Hydra application."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from hucc.config import Config, parse_config
from hucc.config.unused import changed_replay_keys, refuse_unused
from hucc.core.errors import ConfigError
from hucc.core.schema import MAX_DEPTH
from hucc.hydra_ext.patches import patched_hydra
from hucc.hydra_ext.suggestions import explain_misspelling
from hucc_launch.common.hydra_versions import version_base
from hucc_launch.common.settings import flat_items, key_of

CONFIG_MODULE = "hucc.conf"

_MAX_CHARACTERS = 100_000
_DEPTH_CHANGES = dict.fromkeys("[{(", 1) | dict.fromkeys("]})", -1)


def compose(*overrides: str, config_dir: str | os.PathLike[str] | None = None) -> Config:
    """Returns the config that `hucc train OVERRIDES` would run.

    Args:
        *overrides: Hydra overrides, such as "experiment=cartpole_apex" or "optim.lr=1e-3".
        config_dir: A folder of your own config groups and presets, like `--config-dir`.

    Returns:
        The validated, frozen config.

    Raises:
        ConfigError: If an override or a config file is invalid, an override has no effect, or
            `config_dir` does not exist.
    """
    arguments = [quote_text(override) for override in overrides]
    if config_dir is not None:
        if not os.path.isdir(config_dir):  # noqa: PTH112
            raise ConfigError(f"config_dir: there is no folder {config_dir}.")
        folder = _quoted(f"file://{os.path.realpath(config_dir)}")
        arguments.append(f"hydra.searchpath=[{folder}]")
    try:
        with isolated_hydra():
            config = parse_config(hydra.compose("config", arguments), asked=keys_in(arguments))
    except HydraException as error:
        raise ConfigError(describe_hydra_error(error)) from None
    refuse_unused(keys_set_by(arguments, config), [config])
    return config


def keys_set_by(overrides: Iterable[str], config: Config) -> list[str]:
    """Returns the keys and groups that a command sets. `config` is one of its runs.

    A preset's keys don't count, since an override may turn off what they are for. The exception is
    a preset that sets up a replay for an agent of its own choice that has none.
    """
    keys = keys_in(overrides)
    if not config.agent.has_replay and "agent" not in keys:
        keys += changed_replay_keys(config)
    return list(dict.fromkeys(keys))


def keys_in(overrides: Iterable[str]) -> list[str]:
    keys: list[str] = []
    for line in overrides:
        key, text = key_of(line), line.partition("=")[2]
        if text.startswith("{"):
            value = OverridesParser.create().parse_override(line).value()
            keys += dict(flat_items({key: value}))
        elif not line.startswith("~"):
            keys.append(key)
    return keys


def describe_hydra_error(error: HydraException) -> str:
    """Returns the message to show the user for a Hydra error."""
    if explanation := explain_misspelling(error):
        return explanation
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else ""
    message = str(error).split("\nConfig search path")[0].strip().removeprefix("error: ")
    return f"{message}\n{cause}".strip()


def quote_text(override: str) -> str:
    """Quotes the value if Hydra's grammar would reject it, such as a path with accents."""
    key, equals, value = override.partition("=")
    depths = itertools.accumulate(_DEPTH_CHANGES.get(character, 0) for character in override)
    if len(override) > _MAX_CHARACTERS or max(depths, default=0) + key.count(".") > MAX_DEPTH:
        raise ConfigError(
            f"{key[:80]}: an override has at most {_MAX_CHARACTERS:,} characters and "
            f"{MAX_DEPTH} levels. Shorten it."
        )
    if not equals or key.startswith("-") or value[:1] in "[{'\"":
        return override
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return f"{key}={_quoted(value)}"
    return override


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


@contextlib.contextmanager
def isolated_hydra() -> Iterator[None]:
    """Initialises Hydra for hucc's configs, and restores the caller's Hydra state afterwards."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with patched_hydra(), hydra.initialize_config_module(CONFIG_MODULE, **version_base()):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
