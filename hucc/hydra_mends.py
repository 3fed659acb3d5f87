"""Makes Hydra take config files as people write them, and name what is misspelt.

Hydra has no hooks for these, so a few of its private methods are replaced while hucc uses it.
"""

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, IntegerNode, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from hucc.config import GROUPS
from hucc.errors import ConfigError
from hucc.schema import require_modest
from hucc_launch.errors import nearest, suggest
from hucc_launch.settings import flat_items

_MOST_BYTES = 256_000
_GROUPS_WITHOUT_A_KEY = ("experiment", "hydra/launcher", "hydra/sweeper")

# From the registry, as Hydra executes its plugins' modules anew.
Plugins.instance()
_FileSource = SourcesRegistry.instance().resolve("file")

_read_header = ConfigSource._get_header_dict
_load_file = _FileSource.load_config
_to_integer = IntegerNode._validate_and_convert_impl
_compose = ConfigLoaderImpl.load_configuration
_apply_overrides = ConfigLoaderImpl._apply_overrides_to_config


def _read_any_header(config_text: str) -> dict[str, str | None]:
    """Hydra silently ignores a `# @package` line behind a byte-order mark, a comment or `---`."""
    lines = (line.strip() for line in config_text.removeprefix("\ufeff").splitlines())
    head = itertools.takewhile(lambda line: line[:1] in ("", "#") or line == "---", lines)
    return _read_header("\n".join(line for line in head if re.match(r"#\s*@package\s", line)))


def _yaml_or_yml(source: ConfigSource, name: str) -> str:
    stem = name.removesuffix(".yaml").removesuffix(".yml")
    names = f"{stem}.yaml", f"{stem}.yml"
    return next((each for each in names if Path(source.path, each).is_file()), names[0])


def _load_checked(source: ConfigSource, config_path: str) -> Any:
    path = Path(source.path, _yaml_or_yml(source, config_path))
    try:
        if path.is_file():
            if path.stat().st_size > _MOST_BYTES:
                raise ConfigError(f"{path}: is over {_MOST_BYTES // 1000} kB, which is the limit.")
            with path.open(encoding="utf-8") as file:
                require_modest(yaml.load(file, yaml.BaseLoader), str(path))
        return _load_file(source, config_path)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        message = f"{path} should be YAML in UTF-8, indented with spaces: {error}"
    except RecursionError:
        message = f"{path} is nested too deeply. Flatten it."
    except ConfigError as error:
        message = str(error)
    raise ConfigCompositionException(message)


def _whole(node: IntegerNode, value: Any) -> int:
    """The launcher's keys are typed, and a typed key would refuse 1e3."""
    return _to_integer(node, int(value) if type(value) is float and value.is_integer() else value)


def _compose_or_suggest(loader: ConfigLoaderImpl, *arguments: Any, **options: Any) -> DictConfig:
    try:
        return _compose(loader, *arguments, **options)
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise
        message = f"{group}: there is no {name!r}. {suggest(name, error.options)}"
        raise MissingConfigException(message, error.missing_cfg_file, error.options) from None


def _apply_or_suggest(overrides: list[Any], config: DictConfig) -> None:
    for override in overrides:
        try:
            _apply_overrides([override], config)
        except ConfigCompositionException as error:
            if not isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
                raise
            raise ConfigCompositionException(_unknown_key(override.key_or_group, config)) from None


def _unknown_key(key: str, config: DictConfig) -> str:
    values: Any = OmegaConf.to_container(config)
    known = {*values, *_GROUPS_WITHOUT_A_KEY, *dict(flat_items(values))}
    parent, _, name = key.rpartition(".")
    having = [
        f"{parent}={kind}"
        for group in GROUPS
        for kind, cls in group.built_in.items()
        if group.name == parent and name in cls.model_fields
    ]
    if having:
        return f"{key}: is not a setting of this {parent}. Add one of: {', '.join(having)}."
    siblings = OmegaConf.select(config, parent, default=None) if parent else None
    if isinstance(siblings, DictConfig):  # by the last part alone, as all share the rest
        near = nearest(name, map(str, siblings))
        match = near and f"{parent}.{near}"
    else:
        match = nearest(key, known)
    elsewhere = sorted(each for each in known if each.endswith(f".{name}") and each[:6] != "hydra.")
    if elsewhere and not (parent and match):
        match = elsewhere[0]
    if ".args" in parent or ".eval" in parent or (siblings == {} and not match):
        return f"{key}: is not in the config. To add it, write +{key}=VALUE."
    advice = f"Did you mean {match}?" if match else "--help lists those that are."
    return f"{key}: is not a setting. {advice}"


@contextlib.contextmanager
def mended_hydra() -> Iterator[None]:
    mends = [
        (ConfigSource, "_get_header_dict", staticmethod(_read_any_header)),
        (_FileSource, "_normalize_file_name", _yaml_or_yml),
        (_FileSource, "load_config", _load_checked),
        (IntegerNode, "_validate_and_convert_impl", _whole),
        (ConfigLoaderImpl, "load_configuration", _compose_or_suggest),
        (ConfigLoaderImpl, "_apply_overrides_to_config", staticmethod(_apply_or_suggest)),
    ]
    before = [(owner, name, inspect.getattr_static(owner, name)) for owner, name, _ in mends]
    try:
        for mend in mends:
            setattr(*mend)
        yield
    finally:
        for original in before:
            setattr(*original)
