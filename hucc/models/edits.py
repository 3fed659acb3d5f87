"""Describes how a model was edited after it was built. A checkpoint holds none of its code."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from hucc.core.errors import HuccError
from hucc.models.mlp import Mlp
from hucc.models.plain_attributes import load_plain_state, plain_numbers, plain_state


def note_as_built(model: nn.Module) -> None:
    vars(model)["_as_built"] = _describe(model)
    vars(model)["_first_numbers"] = plain_numbers(dict(model.named_modules()))


def attributes_of(model: nn.Module) -> dict[str, Any]:
    """Returns what a model that is built anew needs besides the state dict, to compute the same."""
    return plain_state(dict(model.named_modules()), vars(model)["_first_numbers"])


def load_attributes(model: nn.Module, attributes: Mapping[str, Any]) -> None:
    load_plain_state(dict(model.named_modules()), attributes)


def edits_of(model: nn.Module) -> dict[str, str]:
    """Returns what each module is, for those that were something else at `note_as_built`."""
    built, now = vars(model)["_as_built"], _describe(model)
    return {
        path: now.get(path, "absent") for path in built | now if built.get(path) != now.get(path)
    }


def require_edits(model: nn.Module, edits: Mapping[str, str], remedy: str) -> None:
    """Raises HuccError unless the model is what a checkpoint's `edits_of` describes."""
    now = _describe(model)
    for path, saved in edits.items():
        if (found := now.get(path, "absent")) != saved:
            raise HuccError(
                f"model.{path} was edited during training: it is {saved} in the checkpoint, and "
                f"{found} here. {remedy}"
            )


def _describe(model: nn.Module) -> dict[str, str]:
    return {path: _describe_module(module) for path, module in model.named_modules() if path}


def _describe_module(module: nn.Module) -> str:
    text = f"a {type(module).__name__}"
    if isinstance(module, Mlp):
        text += f" ({type(module.encoder).__name__}, {module.activation})"
    return f"{text} with a replaced forward pass" if "forward" in vars(module) else text
