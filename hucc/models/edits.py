"""Describes how a model's code was edited after it was built. A checkpoint holds only weights."""

from collections.abc import Mapping

from torch import nn

from hucc.core.errors import HuccError
from hucc.models.mlp import Mlp


def note_as_built(model: nn.Module) -> None:
    vars(model)["_as_built"] = _describe(model)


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
