"""Hydra's composition of conf/, with or without its runtime."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

import hydra
import yaml
from hydra._internal.config_repository import ConfigRepository
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException, HydraException
from hydra.plugins.config_source import ConfigSource

from hucc.config import Config, parse_config
from hucc.errors import ConfigError

CONFIG_MODULE = "hucc.conf"

_read_header, _load_config = ConfigSource._get_header_dict, ConfigRepository.load_config


def _read_any_header(config_text: str) -> dict[str, str | None]:
    """Hydra silently ignores a `# @package` line behind a byte-order mark, a comment or `---`."""
    lines = (line.strip() for line in config_text.removeprefix("\ufeff").splitlines())
    head = itertools.takewhile(lambda line: line[:1] in ("", "#") or line == "---", lines)
    return _read_header("\n".join(line for line in head if re.match(r"#\s*@package\s", line)))


def _load_or_explain(repository: ConfigRepository, config_path: str) -> Any:
    try:
        return _load_config(repository, config_path)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        message = f"{config_path} should be YAML in UTF-8, indented with spaces: {error}"
        raise ConfigCompositionException(message) from None


# Hydra has no hooks for these.
ConfigSource._get_header_dict = staticmethod(_read_any_header)  # type: ignore[method-assign]
ConfigRepository.load_config = _load_or_explain  # type: ignore[method-assign,assignment]


def compose(*overrides: str, config_dir: str | os.PathLike[str] | None = None) -> Config:
    """The config that `hucc train OVERRIDES` would run.

    `config_dir` holds groups and presets of your own, as `--config-dir` does.
    """
    arguments = [quote_text(override) for override in overrides]
    if config_dir is not None:
        if not os.path.isdir(config_dir):  # noqa: PTH112
            raise ConfigError(f"config_dir: there is no folder {config_dir}.")
        folder = _quoted(f"file://{os.path.realpath(config_dir)}")
        arguments.append(f"hydra.searchpath=[{folder}]")
    try:
        with own_hydra():
            return parse_config(hydra.compose("config", arguments))
    except HydraException as error:
        raise ConfigError(str(error).split("\nConfig search path")[0].strip()) from None


def quote_text(override: str) -> str:
    """Quotes a value that Hydra's grammar refuses as typed, such as a path with accents."""
    key, equals, value = override.partition("=")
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
def own_hydra() -> Iterator[None]:
    """Sets aside the Hydra of an app that is calling us."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer
