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
from hydra.core.plugins import Plugins
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigSource
from omegaconf import IntegerNode

from hucc.core.errors import ConfigError
from hucc.core.schema import require_within_limits

_MAX_BYTES = 256_000

_sources: list[Any] = Plugins.instance().discover(ConfigSource)
_FileSource = next(source for source in _sources if source.scheme() == "file")

_read_header = ConfigSource._get_header_dict
_load_file = _FileSource.load_config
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


def _to_integer_or_whole_float(node: IntegerNode, value: Any) -> int:
    """The launcher's keys are typed, and OmegaConf would reject 1e3 for an integer key."""
    return _to_integer(node, int(value) if type(value) is float and value.is_integer() else value)


@contextlib.contextmanager
def patched_hydra() -> Iterator[None]:
    patches = [
        (ConfigSource, "_get_header_dict", staticmethod(_read_any_header)),
        *((source, "_normalize_file_name", _yaml_or_yml) for source in _sources),
        (_FileSource, "load_config", _load_checked),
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
