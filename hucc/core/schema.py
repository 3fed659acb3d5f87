"""Building blocks of typed configs. Classes declare types and limits. The defaults are in conf/."""

import functools
import importlib
import importlib.resources
import operator
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, cast

import pydantic
import yaml
from pydantic import BeforeValidator, Field

from hucc.core.errors import ConfigError
from hucc_launch.common.errors import one_line, suggest

MAX_VALUES, MAX_DEPTH = 10_000, 20


def require_within_limits(settings: Any, name: str) -> None:
    """Raises ConfigError if `settings` has too many values or is nested too deeply.

    A value that YAML aliases share is counted each time it appears, so a cycle also hits the limit.
    """
    waiting, seen = [(settings, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        inner = list(node.values()) if isinstance(node, Mapping) else node
        if not isinstance(inner, list | tuple):
            continue
        if (seen := seen + len(inner)) > MAX_VALUES or depth >= MAX_DEPTH:
            raise ConfigError(
                f"{name}: is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
                "Keep large data in a separate file, and put its path in the config."
            )
        waiting += ((each, depth + 1) for each in inner)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and not value.isdigit():  # plain YAML reads 1e6 as text
        try:
            return float(value)
        except ValueError:
            raise ValueError("should be a number") from None
    return value


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy arrays and scalars
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str | PurePath):
        return value
    raise ValueError("should be numbers, text, lists or dicts, which config.yaml can hold")


def listed(value: Any) -> Any:
    """Wraps a single string in a list, and returns any other value unchanged."""
    return [value] if isinstance(value, str) else value


Plain = Annotated[Any, BeforeValidator(_plain)]
Number = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_number)]
NotNegative = Annotated[float, Field(ge=0), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Integer = Annotated[int, BeforeValidator(_number)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_number)]


class Section(pydantic.BaseModel):
    """An immutable set of settings that rejects unknown keys."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_inf_nan="constants"
    )

    @classmethod
    def parse(cls, settings: Any, key: str = "") -> Self:
        """Validates `settings`. `key` is their path in the config, for error messages."""
        try:
            return cls.model_validate(settings)
        except pydantic.ValidationError as error:
            faults = [_explain(cls, key, fault) for fault in error.errors()]
            raise ConfigError("\n".join(faults)) from None

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings as plain values, nested as in a config file."""
        sections = {name: value.to_dict() for name, value in self if isinstance(value, Section)}
        return self.model_dump(mode="json", exclude=set(sections)) | sections


class Choice(Section):
    """One option of a config group. `kind` is a built-in's name, or `module:Class`."""

    kind: str


class PerModule(Choice):
    """Settings that apply to every module of a model dict, with optional per-module overrides.

    A key that is named after a module, or after a dict of modules, holds the overrides for it.
    """

    modules: dict[str, "PerModule"] = Field(default={}, exclude=True)

    common_keys: ClassVar[tuple[str, ...]] = ()  # those that mean the same for every kind

    @classmethod
    def keys_of(cls, kind: str) -> set[str]:
        return set(cls.model_fields)

    @classmethod
    def kept_keys(cls, kind: str, earlier: Collection[str]) -> set[str]:
        """Returns those of another kind's keys that keep their values when this one replaces it."""
        shared = cls.keys_of(kind) & {*earlier}
        return shared if shared == {*earlier} else shared & {*cls.common_keys}

    def at(self, name: str) -> Self:
        """Returns the settings for the module, or dict of modules, called `name`."""
        return cast(Self, self.modules.get(name) or self.model_copy(update={"modules": {}}))

    def only(self, names: Container[str]) -> Self:
        """Returns these settings without the overrides of any other modules."""
        modules = {name: each for name, each in self.modules.items() if name in names}
        return self.model_copy(update={"modules": modules})

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {name: inner.to_dict() for name, inner in self.modules.items()}


ChoiceT = TypeVar("ChoiceT", bound=Choice)


@dataclass(frozen=True)
class Group(Generic[ChoiceT]):
    """A config group, such as `env`. It parses settings with the class that their `kind` names."""

    name: str
    base: type[ChoiceT]
    built_in: Mapping[str, type[ChoiceT]]  # the first is the default
    named: Any = None  # the NamedClass for a kind that does not derive from `base`, if it may

    def parse(self, settings: Any, key: str = "") -> ChoiceT:
        key = key or self.name
        if not isinstance(settings, Mapping):
            raise ConfigError(
                f"{key}: should hold settings such as {key}.kind, not {settings!r}. A preset picks "
                f"an option under `defaults:`, with `- override /{self.name}: OPTION`."
            )
        kind = str(settings.get("kind", next(iter(self.built_in))))
        # Without a kind, as in {"env": {"id": ...}}, use the first option that has all the keys.
        if "kind" not in settings:
            matching = (
                k for k, c in self.built_in.items() if settings.keys() <= c.model_fields.keys()
            )
            kind = next(matching, kind)
        cls = self.class_of(kind, f"{key}.kind")
        settings = {**settings, "kind": kind}
        if kind in self.built_in:
            settings = {**packaged_defaults(f"{self.name}/{kind}"), **settings}
        if not issubclass(cls, PerModule):
            return cls.parse(settings, key)

        keys = cls.keys_of(kind)
        inner = {k: v for k, v in settings.items() if isinstance(v, Mapping) and k not in keys}
        own = {name: value for name, value in settings.items() if name not in inner}
        if kind in self.built_in:
            self._refuse_keys_of_others(kind, own.keys() - keys, key)
        cls.parse(own, key)  # first, so that an error names the key that the user wrote
        modules = {
            name: self.parse(
                {**own, **value} if value.get("kind", kind) == kind else value, f"{key}.{name}"
            )
            for name, value in inner.items()
        }
        parsed = cls.parse(own | {"modules": modules}, key)
        for name, value in inner.items():
            if value.get("kind", kind) != kind:
                _require_rate(parsed, parsed.at(name), value, f"{key}.{name}")
        return parsed

    def class_of(self, kind: str, key: str) -> type[ChoiceT]:
        """Returns the class of this kind's settings."""
        if kind in self.built_in:
            return self.built_in[kind]
        if ":" not in kind:
            names = [*self.built_in, *(self.named.known_classes() if self.named else ())]
            if kind not in names:
                alike = [name for name in names if name.lower() == kind.lower()]
                advice = suggest(alike[0] if alike else kind, names)
                module, _, name = kind.rpartition(".")
                form = f"{module}:{name}" if module else "module:Class"
                raise ConfigError(
                    f"{key}: there is no {kind!r}. {advice} Name a class of your own as {form}."
                )
        elif isinstance(cls := load_object(kind, key), type) and issubclass(cls, self.base):
            return cls
        if not self.named:
            raise ConfigError(f"{key}: {kind} should be a subclass of {self.base.__name__}.")
        self.named.parameters_of(kind, key)  # raises if the class cannot be used
        return cast(type[ChoiceT], self.named)

    def _refuse_keys_of_others(self, kind: str, names: Collection[str], key: str) -> None:
        for name in sorted(names):
            options = self.built_in.items()
            if having := [f"{self.name}={k}" for k, cls in options if name in cls.model_fields]:
                raise ConfigError(
                    f"{key}.{name}: is not a setting of {self.name}={kind}, but of "
                    f"{', '.join(having)}. Remove it, or choose one of those. In a sweep, give "
                    f"each {self.name} its own command, with the same hydra.sweep.dir."
                )


def _require_rate(outer: PerModule, own: PerModule, given: Container[str], key: str) -> None:
    """A module of another kind could mean the others' rate, or its kind's default."""
    rate = getattr(outer, "lr", None)
    takes_rate = "lr" in own.common_keys and "lr" in own.keys_of(own.kind)
    if takes_rate and "lr" not in given and rate not in (None, getattr(own, "lr", None)):
        raise ConfigError(
            f"{key}.lr: is required, because a module with another kind inherits no rate, "
            f"clipping or schedule. To keep the others' rate, set {key}.lr={rate:g}."
        )


def merged(base: Any, changes: Any) -> Any:
    """Returns `base` with `changes` merged in recursively.

    If a section's `kind` changes, its old settings are dropped, because they do not apply to the
    new kind.
    """
    if not isinstance(base, Mapping) or not isinstance(changes, Mapping):
        return changes
    if changes.get("kind", base.get("kind")) != base.get("kind"):
        return dict(changes)
    return {**base, **{name: merged(base.get(name), value) for name, value in changes.items()}}


@functools.cache
def packaged_defaults(name: str) -> Mapping[str, Any]:
    """Returns the values in conf/NAME.yaml, the defaults for keys that a dict or old run lacks."""
    values = _packaged(name)
    for parent in values.get("defaults", ()):  # the options that this one extends, such as sac
        if isinstance(parent, str) and parent != "_self_":
            values = {**packaged_defaults(str(PurePath(name).with_name(parent))), **values}
    return {k: v for k, v in values.items() if k not in ("defaults", "hydra") and v != "???"}


def packaged_choices(name: str) -> dict[str, Mapping[str, Any]]:
    """Returns the values of the options that conf/NAME.yaml picks in other groups, by group."""
    entries = (each for each in _packaged(name).get("defaults", ()) if isinstance(each, dict))
    picked = ((key.rpartition(".")[2], option) for each in entries for key, option in each.items())
    return {group: packaged_defaults(f"{group}/{option}") for group, option in picked}


@functools.cache
def _packaged(name: str) -> Any:
    return yaml.safe_load((importlib.resources.files("hucc.conf") / f"{name}.yaml").read_bytes())


def load_object(reference: str, key: str) -> Any:
    """Imports the object that `reference` names as `module:name`. Errors name the setting `key`."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise ConfigError(f"{key}: should have the form module:name, not {reference!r}.")
    try:
        # pkgutil.resolve_name refuses a module such as my-loss.py, which a checkpoint may name.
        return operator.attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"{key}: cannot load {reference} ({one_line(error)}). "
            "Check its spelling, and that the module is installed or on PYTHONPATH."
        ) from error


def _explain(cls: Any, prefix: str, fault: Any) -> str:
    key = ".".join(str(part) for part in (prefix, *fault["loc"]) if part != "")
    if fault["type"] == "missing":
        return f"{key}: is required. Set it, as in {key}=VALUE."
    if fault["type"] == "extra_forbidden":
        for part in fault["loc"][:-1]:
            cls = getattr(getattr(cls, "model_fields", {}).get(part), "annotation", None)
        known = set(getattr(cls, "model_fields", ())) - {"modules"}
        return f"{key}: is not a setting. {suggest(str(fault['loc'][-1]), known)}"
    message: str = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "value_error" and isinstance(fault["input"], Mapping) and ": " in message:
        return message  # a validator over several keys puts the key in its own message
    if fault["type"] == "int_from_float":
        message = "should be a whole number"
    return f"{key}: {message.split(', unable to')[0]}, not {fault['input']!r}."
