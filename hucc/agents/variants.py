"""Loads the class that `agent.learner` names, and refuses overrides that nothing would call."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from types import CodeType
from typing import Any

from hucc.core.errors import ConfigError
from hucc.core.schema import load_object
from hucc_launch.common.errors import suggest

_AGENT_METHODS = ("act", "greedy")
# A method with such a name is meant to replace one, even if this learner has none like it.
_REPLACING_SUFFIXES = ("_loss", "_target", "_targets")


def load_variant(
    reference: str, built_in: type, arguments: Mapping[str, Any], unused: Mapping[str, str]
) -> type:
    """Returns the subclass of `built_in` that `reference` names.

    `unused` has the methods that these settings never call, each with the key that turns it on.
    """
    variant = load_object(reference, "agent.learner")
    if not (isinstance(variant, type) and issubclass(variant, built_in)):
        package = built_in.__module__.rpartition(".")[0]
        raise ConfigError(
            f"agent.learner: {reference} should be a subclass of {package}.{built_in.__name__}."
        )
    own = {
        name: value
        for cls in reversed(variant.__mro__)
        for name, value in vars(cls).items()
        if cls not in built_in.__mro__ and not name.startswith("__")
    }
    _refuse_unused(reference, own, built_in, unused)
    settable = [name for name, value in own.items() if not hasattr(value, "__get__")]
    if unknown := sorted(arguments.keys() - set(settable)):
        name = unknown[0]
        raise ConfigError(
            f"agent.learner_args.{name}: {reference} has no such class attribute. "
            + (suggest(name, settable) if settable else "Give it one, with a default value.")
        )
    return variant


def _refuse_unused(
    reference: str, own: Mapping[str, Any], built_in: type, unused: Mapping[str, str]
) -> None:
    inherited = [name for name, _ in inspect.getmembers(built_in, callable) if name[0] != "_"]
    mentioned = _names_used_by(own.values())
    others = (value for name, value in own.items() if name != "augment")
    if "augment" in own and "augment" in inherited and "augment" in _names_used_by(others):
        raise ConfigError(
            f"agent.learner: {reference} calls its own augment, which hucc has already applied to "
            "each batch. Remove the call, or rename the method."
        )
    for name in (name for name, value in own.items() if inspect.isroutine(value)):
        if name in unused:
            raise ConfigError(
                f"agent.learner: {reference} has {name}, which these settings never call. "
                f"Set {unused[name]}, or remove the method."
            )
        if hasattr(built_in, name) or name in mentioned:
            continue
        if name in _AGENT_METHODS:
            remedy = "It is a method of the agent, so subclass that."
        elif name == "augment":
            remedy = "Only the learners of DQN, Ape-X, R2D2, SAC, TD3 and XQC have that hook."
        elif name.endswith(_REPLACING_SUFFIXES) or get_close_matches(name, inherited, cutoff=0.8):
            remedy = f"The methods to override are {', '.join(inherited)}."
        else:
            continue
        raise ConfigError(f"agent.learner: {reference} has {name}, which nothing calls. {remedy}")


def _names_used_by(members: Iterable[Any]) -> set[str]:
    bodies = (getattr(each, "fget", each) for each in members)
    codes = (getattr(inspect.unwrap(each), "__code__", None) for each in bodies)
    return {name for code in codes if code for name in _names_in(code)}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
