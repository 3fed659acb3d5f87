"""Finds the secrets of a run whose config.yaml has their values, as earlier releases wrote it.

The run's overrides, its template and its interpolations show which keys read the environment.
Reports call this, so nothing in those files is executed.
"""

import contextlib
import functools
import io
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.interpolation import KeyPath, dotted, get_at, leaves, resolve_at
from hucc_launch.common.omegaconf_private import ResolverCall, pickled_content
from hucc_launch.common.secrets import Config, Secrets
from hucc_launch.common.settings import key_of, plain
from hucc_launch.folders.record import Record

# For each set of interpolations: the keys that hold one, with the text and its variables' names.
_traced: dict[str, list[tuple[KeyPath, Any, list[str]]]] = {}


def released_secrets(
    record: Record, templates: Path, interpolations: Path, load: Callable[[], Config]
) -> Secrets:
    """Returns a run's secrets, without labels. `load` reads its config, if that is needed."""
    texts = dict(_template_texts(templates / record.template) if record.template else {})
    for line in record.overrides:
        texts.pop(key_of(line), None)
        if "$" in line:  # a sweep escapes the braces
            texts[key_of(line)] = _value_in(line)
    lazy = saved if isinstance(saved := _read(interpolations), dict) else {}
    texts |= {dotted(path): text for path, (text, _) in lazy.get("texts", {}).items()}
    if "oc.env" not in (name := repr(texts)):
        return Secrets()
    config, secrets, known = load(), Secrets(), lazy.get("variables", {})
    if name not in _traced:
        _traced[name] = _trace(config, texts)
    for path, text, names in _traced[name]:
        with contextlib.suppress(LookupError, TypeError):
            if (value := get_at(config, path)) != text:
                secrets.add(path, text, value, {each: known.get(each, "") for each in names})
    return secrets.carried({}, config)


def _trace(config: Config, texts: Mapping[str, Any]) -> list[tuple[KeyPath, Any, list[str]]]:
    def note(call: ResolverCall) -> Any:
        if call.name == "oc.env" and call.arguments:
            names.append(str(call.arguments[0]))
        reads_other_keys = call.name in ("oc.select", "oc.deprecated", "oc.dict.values")
        return call.invoke() if reads_other_keys else ""

    tree = OmegaConf.create(plain(config, escape=True))
    for key, text in texts.items():
        with contextlib.suppress(OmegaConfBaseException, LookupError):
            OmegaConf.update(tree, key, text)
    found = []
    for path, text in leaves(OmegaConf.to_container(tree)):  # type: ignore[arg-type]
        if "${" in repr(text):
            names: list[str] = []
            with contextlib.suppress(LaunchError):
                resolve_at(tree, path, note)
            found.append((path, text, names))
    return found


def _value_in(line: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(line).value()
    except HydraException:  # a label of hucc.train may be any text
        return None


@functools.lru_cache(maxsize=256)
def _template_texts(template: Path) -> dict[str, Any]:
    tree = pickled_content(_read(template)) or {}
    written = ((path, text) for path, text in leaves(tree) if path[0] != "hydra")
    return {dotted(path): plain(text) for path, text in written if "${" in repr(text)}


def _read(file: Path) -> Any:
    try:
        return _InertUnpickler(io.BytesIO(file.read_bytes())).load()
    except Exception:  # it may be missing, and a damaged pickle can raise anything
        return None


class _Inert:
    """Stands for any class, function or object in a pickle, and only keeps its state."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    __setitem__ = append = extend = __call__


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Inert

    def persistent_load(self, saved: Any) -> Any:
        return _Inert
