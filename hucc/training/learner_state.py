"""Saves and restores what a learner holds, so that it needs no `state_dict`."""

from collections.abc import Mapping, MutableMapping
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from hucc.agents.attributes import Attributes, Path, has_state, set_state, state_of
from hucc.capture.sources import is_users
from hucc.core.array_files import require_savable
from hucc.core.errors import HuccError
from hucc.models.plain_attributes import is_alike, load_plain_state, plain_numbers, plain_state
from hucc.models.tree import leaves
from hucc.training.parts import TrainingSetup
from hucc.training.saved_data import DataCodec, arrays_in, fingerprint
from hucc_launch.common.errors import one_line
from hucc_launch.common.optimizers import FirstSettings

Entry = dict[str, Any]  # an attribute's "path", with its "state" or its "data" if it has either


class _Missing:
    """Stands in for an object that could not be restored, and fails the run if it is used.

    So the learner goes on if it replaces the object first, as with a copy for each rollout.
    """

    def __init__(self, message: str) -> None:
        vars(self)["_message"] = message

    def _fail(self, *_: object, **__: object) -> NoReturn:
        raise HuccError(vars(self)["_message"])

    __call__ = __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = __setattr__ = _fail

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Python's own library probes for such names
            raise AttributeError(name)
        self._fail()


class LearnerState:
    """The learner's attributes, other than what its `state_dict` or the model already saves.

    Create it before the learner has made an update or been restored. An attribute that keeps the
    value that it has then is a constant.
    """

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        found = setup.learner_attributes().found.items()
        data = {path: each.value for path, each in found if not has_state(each.value)}
        self._codec = DataCodec(list(data.values()), setup.device)
        self._first = {path: fingerprint(self._codec.encode(each)) for path, each in data.items()}
        self._first_numbers = plain_numbers(self._own_modules())
        self._first_learning = {name: x.requires_grad for name, x in self._parameters().items()}
        self._first_settings = FirstSettings(self._optimizers_and_schedulers())
        self._missing: list[tuple[MutableMapping[str, Any], str, Entry]] = []
        self.state_dict({})  # so that a run which could not be saved fails before it trains

    def _own_modules(self) -> dict[str, nn.Module]:
        modules = self._setup.named_modules().items()
        return {path: each for path, each in modules if path.startswith("learner.")}

    def _optimizers_and_schedulers(self) -> dict[str, Any]:
        attributes = self._setup.learner_attributes()
        found = attributes.of_type(torch.optim.Optimizer)
        found |= attributes.of_type(torch.optim.lr_scheduler.LRScheduler)
        found |= {f"optimizers.{path}": each for path, each in leaves(self._setup.optimizers)}
        return dict({id(each): (name, each) for name, each in found.items()}.values())

    def _parameters(self) -> dict[str, Tensor]:
        """Returns the tensors that can get a gradient, and the modules' frozen parameters."""
        found = self._setup.named_parameters()
        for path, module in self._setup.named_modules().items():
            found.update(module.named_parameters(path, recurse=False))
        return found

    def state_dict(self, own_state: Any) -> dict[str, Any]:
        """Returns keys of a checkpoint. `own_state` is what the learner's `state_dict` gave."""
        parameters = self._parameters().items()
        may_sum_gradients = is_users(self._setup.learner)  # a built-in update clears them first
        return {
            "attributes": self._entries(own_state),
            "module_attributes": plain_state(self._own_modules(), self._first_numbers),
            "first_settings": self._first_settings.text,
            "requires_grad": {
                name: each.requires_grad
                for name, each in parameters
                if each.requires_grad != self._first_learning.get(name, each.requires_grad)
            },
            "gradients": {
                name: each.grad
                for name, each in parameters
                if may_sum_gradients and each.grad is not None and not each.grad.is_sparse
            },
        }

    def _entries(self, own_state: Any) -> list[Entry]:
        attributes, saved = self._setup.learner_attributes(), _memories_in(own_state)
        entries: list[Entry] = []
        for path, (value, _, _) in attributes.found.items():
            if has_state(value):
                entry = {"state": state_of(value)}
            else:
                data = self._codec.encode(value)
                entry = {"data": data, "is_constant": fingerprint(data) == self._first.get(path)}
                if entry["is_constant"] and not self._may_need_constant(value, is_fork=False):
                    continue
            memories = _memories_in(entry)
            is_whole = has_state(value) or isinstance(value, Tensor)
            if is_whole and memories and memories.keys() <= saved.keys():
                continue
            if has_state(value):
                saved |= memories
            try:
                require_savable(entry)
            except TypeError as error:
                raise HuccError(
                    f"{self._name(path)} cannot be saved: {error}. Let its state_dict return only "
                    "tensors, arrays, numbers and text."
                ) from error
            entries.append({"path": path, **entry})
        if not is_users(self._setup.learner.load_state_dict):
            entries += [{"path": path} for path in attributes.iterators]
        missing = (x for place, key, x in self._missing if isinstance(place.get(key), _Missing))
        return [*entries, *missing]

    def _may_need_constant(self, value: Any, is_fork: bool) -> bool:
        """Whether a constant is restored. Otherwise the learner keeps what `__init__` has made.

        A fork has other settings, from which its constants may follow. With `init_from`, they may
        follow from weights that only the first attempt's `__init__` has seen.
        """
        arrays, saw_weights = list(arrays_in(value)), bool(self._setup.config.init_from)
        if any(each.ndim for each in arrays):
            return saw_weights or not is_fork
        return saw_weights and not is_fork and (bool(arrays) or isinstance(value, float))

    def load_state_dict(self, state: Mapping[str, Any], is_fork: bool = False) -> None:
        attributes = self._setup.learner_attributes()
        for entry in state.get("attributes", ()):
            try:
                self._load(entry, attributes, is_fork)
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                raise HuccError(self._cannot_restore(entry, one_line(error))) from error
        load_plain_state(self._own_modules(), state.get("module_attributes", {}))
        if is_fork:
            self._first_settings.take_over(state.get("first_settings"))
        requires_grad, gradients = state.get("requires_grad", {}), state.get("gradients", {})
        for name, parameter in self._parameters().items():
            if name in requires_grad:
                parameter.requires_grad = requires_grad[name]
            if is_alike(gradients.get(name), parameter):
                parameter.grad = gradients[name].to(parameter.device)

    def _load(self, entry: Entry, attributes: Attributes, is_fork: bool) -> None:
        held = attributes.found.get(entry["path"])
        if held and has_state(held.value) and "state" in entry:
            set_state(held.value, entry["state"])
        elif "data" in entry and held:
            if entry["is_constant"] and not self._may_need_constant(held.value, is_fork):
                return
            if (restored := self._codec.decode(entry["data"], held.value)) is not held.value:
                held.container[held.key] = restored
        elif not entry.get("is_constant"):
            self._create(entry, attributes)

    def _create(self, entry: Entry, attributes: Attributes) -> None:
        """Adds data that the new learner lacks, or else a stand-in for the object that held it."""
        path, containers = entry["path"], attributes.containers
        depth = max(  # of the last name on the path that the new learner has a place for
            depth
            for depth, key in enumerate(path)
            if isinstance(containers.get(path[:depth]), MutableMapping) and not key.startswith("[")
        )
        container, key = containers[path[:depth]], path[depth]
        if "data" in entry and depth == len(path) - 1:
            container[key] = self._codec.decode(entry["data"], None)
        else:
            container[key] = _Missing(self._cannot_restore(entry, "the new learner lacks it"))
            self._missing.append((container, key, entry))

    def _cannot_restore(self, entry: Entry, reason: str) -> str:
        start = f"{self._name(entry['path'])} cannot be restored from the checkpoint"
        if entry.keys() == {"path"}:
            return (
                f"{start}, as an iterator's position cannot be saved. Count in a number instead, "
                "or give the learner a state_dict and a load_state_dict."
            )
        return f"{start}: {reason}. Create it in the learner's __init__, as it was when saved."

    def _name(self, path: Path) -> str:
        return ".".join((type(self._setup.learner).__name__, *path))


def _memories_in(value: Any) -> dict[int, Any]:
    """Returns the arrays and the tensors' storages in nested containers, by their ids."""
    memories = (x.untyped_storage() if isinstance(x, Tensor) else x for x in arrays_in(value))
    return {id(each): each for each in memories}
