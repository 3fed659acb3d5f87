"""Settings for a class that is no config class: its keys are its constructor's arguments."""

import inspect
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, StrictBool, TypeAdapter, ValidationError

from hucc.core.errors import ConfigError
from hucc.core.schema import Integer, Number, PerModule, Plain
from hucc_launch.common.errors import one_line, suggest

_TYPES: dict[str, TypeAdapter[Any]] = {
    "bool": TypeAdapter(StrictBool),
    "int": TypeAdapter(Integer),
    "float": TypeAdapter(Number),
    "float | torch.Tensor": TypeAdapter(Number),
}
_PLAIN: TypeAdapter[Any] = TypeAdapter(Plain)


class NamedClass(PerModule):
    """The settings of the class that `kind` names. They hold only the arguments that were given."""

    model_config = ConfigDict(extra="allow")

    leading: ClassVar[tuple[str, ...]]  # the arguments that hucc passes first, by position

    @classmethod
    def known_classes(cls) -> Mapping[str, type]:
        """Returns the classes that a kind may name without their module."""
        return {}

    @classmethod
    @abstractmethod
    def class_of(cls, kind: str, key: str) -> type:
        """Returns the class, or raises a ConfigError about `key` if it cannot be used."""

    @classmethod
    def parameters_of(cls, kind: str, key: str = "kind") -> dict[str, inspect.Parameter]:
        """Returns the constructor's own parameters, and for `**kwargs` those of its base's."""
        found: dict[str, inspect.Parameter] = {}
        owners = [each for each in cls.class_of(kind, key).__mro__ if "__init__" in vars(each)]
        for owner in owners:
            signature = inspect.signature(vars(owner)["__init__"])
            try:
                taken = signature.bind_partial("self", *cls.leading).arguments
            except TypeError:
                if owner is not owners[0]:
                    break
                raise ConfigError(
                    f"{key}: hucc calls {kind}({', '.join(cls.leading)}, KEY=VALUE, ...), but its "
                    f"__init__ takes {signature}. Give it those first arguments."
                ) from None
            for name, each in signature.parameters.items():
                is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
                if is_named and name not in taken:  # a subclass may supply what its base requires
                    is_optional = owner is not owners[0] and each.default is each.empty
                    found.setdefault(name, each.replace(default=None) if is_optional else each)
            if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
                break
        return found

    @classmethod
    def keys_of(cls, kind: str) -> set[str]:
        return {*cls.model_fields, *cls.parameters_of(kind)}

    @classmethod
    def kept_keys(cls, kind: str, earlier: Collection[str]) -> set[str]:
        return cls.keys_of(kind) & {*earlier} & {*cls.common_keys}

    @classmethod
    def parse(cls, settings: Any, key: str = "") -> Self:
        kind = settings["kind"]
        parameters = cls.parameters_of(kind, f"{key}.kind")
        arguments = {name: x for name, x in settings.items() if name not in cls.model_fields}
        for name, value in arguments.items():
            if name not in parameters:
                advice = suggest(name, cls.keys_of(kind) - {"kind", "modules"})
                raise ConfigError(f"{key}.{name}: is not an argument of {kind}. {advice}")
            arguments[name] = _converted(value, parameters[name], f"{key}.{name}")
        for name, each in parameters.items():
            if each.default is each.empty and name not in arguments:
                raise ConfigError(
                    f"{key}.{name}: {kind} requires it. Set it, as in {key}.{name}=VALUE."
                )
        return super().parse({**settings, **arguments}, key)

    def instantiate(self, group: str, *leading: Any) -> Any:
        """Calls the class. A list becomes a tuple where the argument's default is one."""
        parameters = self.parameters_of(self.kind)
        arguments = {
            name: tuple(value)
            if isinstance(value, list) and isinstance(parameters[name].default, tuple)
            else value
            for name, value in self.model_dump(exclude={*type(self).model_fields}).items()
        }
        try:
            return self.class_of(self.kind, group)(*leading, **arguments)
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            raise ConfigError(f"{group}: cannot build {self.kind}: {one_line(error)}") from error


def _converted(value: Any, parameter: inspect.Parameter, key: str) -> Any:
    """Checks a value by its parameter's annotation, or else by the type of its default."""
    declared = parameter.annotation
    if declared is parameter.empty and isinstance(parameter.default, bool | float):
        declared = type(parameter.default)
    name = declared.__name__ if isinstance(declared, type) else str(declared)
    is_default = value is None and parameter.default is None
    try:
        return None if is_default else _TYPES.get(name, _PLAIN).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise ConfigError(f"{key}: {fault}, not {value!r}.") from None
