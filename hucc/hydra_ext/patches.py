"""Every use of Hydra's and OmegaConf's private API in the library. Check these on an upgrade.

Hydra has no hooks for how it reads config files, so a few of its methods are replaced while hucc
uses it. Each replacement says below what it is needed for.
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
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, IntegerNode

from hucc.core.errors import ConfigError
from hucc.core.schema import require_within_limits
from hucc.hydra_ext.layers import make_way, settle_files, taking_new_keys

_MAX_BYTES = 256_000

_sources: list[Any] = Plugins.instance().discover(ConfigSource)
_FileSource = next(source for source in _sources if source.scheme() == "file")

_read_header = ConfigSource._get_header_dict
_load_file = _FileSource.load_config
_merge_files = ConfigLoaderImpl._compose_config_from_defaults_list
_apply_overrides = ConfigLoaderImpl._apply_overrides_to_config
_to_integer = IntegerNode._validate_and_convert_impl


def _read_any_header(config_text: str) -> dict[str, str | None]:
    """Hydra silently ignores a `# @package` line behind a byte-order mark, a comment or `---`."""
    lines = (line.strip() for line in config_text.removeprefix("\ufeff").splitlines())
    head = itertools.takewhile(lambda line: line[:1] in ("", "#") or line == "---", lines)
    return _read_header("\n".join(line for line in head if re.match(r"#\s*@package\s", line)))


def _yaml_or_yml(source: ConfigSource, name: str) -> str:
    """Hydra finds only files that end in .yaml, and in 1.4 every source refuses the other name."""
    stem = name.removesuffix(".yaml").removesuffix(".yml")
    names = f"{stem}.yaml", f"{stem}.yml"
    return next((each for each in names if Path(source.path, each).is_file()), names[0])


def _load_checked(source: ConfigSource, config_path: str) -> Any:
    """Hydra would expand aliases without limit, and its YAML errors do not name the file."""
    path = Path(source.path, _yaml_or_yml(source, config_path))
    try:
        if path.is_file():
            if path.stat().st_size > _MAX_BYTES:
                raise ConfigError(
                    f"{path}: is over {_MAX_BYTES // 1000} kB. Make the file smaller."
                )
            with path.open(encoding="utf-8") as file:
                require_within_limits(yaml.load(file, yaml.BaseLoader), str(path))
        return _load_file(source, config_path)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        message = f"{path} should be YAML in UTF-8, indented with spaces: {error}"
    except RecursionError:
        message = f"{path} is nested too deeply. Flatten it."
    except ConfigError as error:
        message = str(error)
    raise ConfigCompositionException(message)


def _merge_files_in_layers(loader: ConfigLoaderImpl, defaults: list[Any], repo: Any) -> DictConfig:
    """Hydra cannot tell afterwards which file has set a key."""
    config = _merge_files(loader, defaults, repo)
    own = (each for each in defaults if not each.config_path.startswith("hydra/"))
    settle_files(config, (loader._load_single_config(each, repo).config for each in own))
    return config


def _apply_overrides_as_a_layer(overrides: list[Override], cfg: DictConfig) -> None:
    """Nor can it tell the command's keys from the files'."""
    make_way(cfg, ((x.key_or_group, x.value()) for x in overrides if not x.is_delete()))
    with taking_new_keys(cfg):
        _apply_overrides(overrides, cfg)


def _to_integer_or_whole_float(node: IntegerNode, value: Any) -> int:
    """The launcher's keys are typed, and OmegaConf would reject 1e3 for an integer key."""
    return _to_integer(node, int(value) if type(value) is float and value.is_integer() else value)


@contextlib.contextmanager
def patched_hydra() -> Iterator[None]:
    patches = [
        (ConfigSource, "_get_header_dict", staticmethod(_read_any_header)),
        *((source, "_normalize_file_name", _yaml_or_yml) for source in _sources),
        (_FileSource, "load_config", _load_checked),
        (ConfigLoaderImpl, "_compose_config_from_defaults_list", _merge_files_in_layers),
        (ConfigLoaderImpl, "_apply_overrides_to_config", staticmethod(_apply_overrides_as_a_layer)),
        (IntegerNode, "_validate_and_convert_impl", _to_integer_or_whole_float),
    ]
    before = [(owner, name, inspect.getattr_static(owner, name)) for owner, name, _ in patches]
    try:
        for patch in patches:
            setattr(*patch)
        yield
    finally:
        for original in before:
            setattr(*original)
