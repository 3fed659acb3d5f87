"""Notices when a model's tensors are reassigned, or its layers are replaced."""

import itertools
import operator
from typing import Any

from torch import Tensor, nn

from hucc.core.torch_private import GLOBAL_MODULE_HOOKS

_SIMPLE = (bool, int, float, str, type(None))


class ModelSnapshot:
    """What a model is made of at one moment. It holds no copy of the values.

    Attributes:
        tensors: The model's state dict. It shares the model's memory while `is_current` is true.
        distinct: The names of those tensors, with only one for a weight that layers share.
        shapes: The shape and dtype of each tensor.
        structure: Equal for two snapshots if their models differ only in the values of `tensors`,
            or in hooks.
    """

    def __init__(self, model: nn.Module) -> None:
        state = model.state_dict(keep_vars=True)
        live = {name: each for name, each in state.items() if isinstance(each, Tensor)}
        self._live = list(live.values())
        self.tensors = {name: each.detach() for name, each in live.items()}
        self.distinct = list({id(each): name for name, each in live.items()}.values())
        modules = dict(model.named_modules(remove_duplicate=False))
        self.shapes = {name: (each.shape, each.dtype) for name, each in self.tensors.items()}
        self.structure = (
            self.shapes,
            self.distinct,
            {
                path: (type(each), type(each).forward, _settings(each))
                for path, each in modules.items()
            },
        )
        # A module keeps its parameters, buffers, children and hooks in dicts.
        self._modules = list(modules.values())
        attributes = [vars(each) for each in self._modules]
        inner = [each for own in attributes for each in own.values() if isinstance(each, dict)]
        self._dicts = [*attributes, *inner, *GLOBAL_MODULE_HOOKS]
        self._objects, self._memory = self._present_objects(), self._present_memory()

    def is_current(self) -> bool:
        """Whether nothing was assigned in the model since. This is far quicker than a snapshot."""
        objects = self._present_objects()
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and self._present_memory() == self._memory
        )

    def _present_objects(self) -> list[Any]:
        values = itertools.chain.from_iterable(map(dict.values, filter(None, self._dicts)))
        return [*values, *map(type, self._modules)]

    def _present_memory(self) -> list[Any]:
        return [(each.data_ptr(), each.shape, each.stride()) for each in self._live]


def _settings(module: nn.Module) -> dict[str, Any]:
    """Returns the attributes that may decide what the module computes, such as an activation."""
    return {
        name: value
        for name, value in vars(module).items()
        if name != "training" and (callable(value) or _is_simple(value))
    }


def _is_simple(value: Any) -> bool:
    return all(map(_is_simple, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)
