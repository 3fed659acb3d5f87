"""Gives each env and wrapper its own copy of its arguments, in the types that it asks for."""

import copy
import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_BRACKETS = re.compile(r"\[[^\[\]]*\]")
_WRAPPING = re.compile(r"(?:\w+\.)?(?:Optional|Union)\[(.*)\]")


def own_arguments(target: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a deep copy of the arguments for a class or function.

    A config has only lists. One becomes a tuple or an array if the parameter is annotated as such,
    or has no annotation and such a default.
    """
    own = copy.deepcopy(dict(arguments))
    for name, value in own.items():
        if isinstance(value, list) and (parameter := _parameter(target, name)):
            own[name] = _converted(value, parameter)
    return own


def _parameter(target: Any, name: str) -> inspect.Parameter | None:
    """Looks in the base classes too, to which a class may pass on its keywords."""
    for function in target.__mro__ if isinstance(target, type) else [target]:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):  # compiled code may have no signature
            continue
        if name in parameters:
            return parameters[name]
    return None


def _converted(value: list[Any], parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = type(parameter.default)
    # As text, because an annotation may name what its module imports only for a type checker.
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    types = _outer_types(text)
    if "list" in types or not types & {"tuple", "ndarray"}:
        return value
    if "tuple" not in types:
        return np.array(value)
    return _tuples(value) if text.lower().count("tuple[") > 1 else tuple(value)


def _outer_types(annotation: str) -> set[str]:
    """Returns the alternatives' names: "int" and "tuple" for `int | Tuple[list, ...]`."""
    if wrapped := _WRAPPING.fullmatch(annotation):
        annotation = wrapped[1]
    while _BRACKETS.search(annotation):
        annotation = _BRACKETS.sub("", annotation)
    return {name.rpartition(".")[2].strip() for name in re.split("[|,]", annotation.lower())}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
