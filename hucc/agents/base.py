"""All that setup and the loop know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from hucc import _native
from hucc.inference import Inference, Tensors
from hucc.models.tree import SpacesTree
from hucc.replay.writers import ItemLayout, Writer
from hucc.spaces import Arrays, Field, Fields, Layout, Spaces, is_hidden, without

# Keeps an item with no error in reach.
LEAST_PRIORITY = 1e-6


class Objective(NamedTuple):
    """The metric that a run is judged by."""

    metric: str = "eval/return"
    maximize: bool = True

    def reaches(self, value: float, goal: float) -> bool:
        return value >= goal if self.maximize else value <= goal


class Decision(NamedTuple):
    """What a policy makes of a batch of observations. Every tensor is [batch, ...]."""

    action: Tensor
    state: Mapping[str, Tensor] = MappingProxyType({})  # the carried fields that change
    extras: Mapping[str, Tensor] = MappingProxyType({})  # as `Agent.extra_fields` declares


class Update(NamedTuple):
    # Logged under train/, a tensor as its mean. One that is not finite ends the run.
    metrics: Mapping[str, float | Tensor]
    priorities: Tensor | None = None  # [batch]


class Learner(ABC):
    @abstractmethod
    def update(self, data: Tensors, weights: Tensor) -> Update:
        """One step of learning from a batch of replay items and their importance weights."""

    def state_dict(self) -> dict[str, Any]:
        """What it keeps besides the model and the optimisers, such as target networks."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass


class Agent(ABC):
    """An algorithm, for an env with the given spaces. It holds no weights and never changes, so
    any thread may call it. Of the keys that start with `_`, it gets only its `side_channels`."""

    objective = Objective()
    step_unit = "env steps"
    side_channels: Collection[str] = ()
    evaluate: Any = None  # its own evaluation, if greedy episodes don't measure it

    def __init__(self, spaces: Spaces) -> None:
        seen = without(spaces.observation, lambda k: is_hidden(k) and k not in self.side_channels)
        self.spaces = Spaces(seen, spaces.action)
        self.layout = Layout(seen)
        self.action_fields = Layout(spaces.action, "action").fields

    @abstractmethod
    def model_spaces(self) -> SpacesTree:
        """The model dict's shape, with what each module takes in and puts out."""

    @abstractmethod
    def writer(self) -> Writer: ...

    def item_layout(self, stacks: Collection[str]) -> ItemLayout:
        """`stacks` are the env's fields that are stacks of frames."""
        layout = self.writer().layout(self.layout.fields, self.action_fields | self.extra_fields())
        return layout._replace(stacks=tuple(name for name in stacks if name in layout.step_fields))

    @abstractmethod
    def learner(self, model: nn.ModuleDict, optimizers: Mapping[str, Any]) -> Learner: ...

    @abstractmethod
    def greedy(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """The best actions, for evaluation and `load_policy`."""

    def act(self, model: nn.ModuleDict, observation: Any, state: Tensors) -> Decision:
        """The actions that explore, for training."""
        return self.greedy(model, observation, state)

    def initial_state(self, envs: int) -> Arrays:
        """What each of a run's envs carries into an episode, as [envs, ...]."""
        return {}

    def extra_fields(self) -> Fields:
        """What `act` gives the replay besides the action."""
        return {}

    def actor_policy(self, inference: Inference, thread: int) -> _native.Function:
        """One actor thread's policy: `act`, batched. Override it to stay out of Python."""
        return self._batched(inference, thread, self.act, self.extra_fields())

    def greedy_policy(self, inference: Inference, thread: int) -> _native.Function:
        return self._batched(inference, thread, self.greedy, {})

    def _batched(
        self, inference: Inference, thread: int, decide: Callable[..., Decision], extras: Fields
    ) -> _native.Function:
        state = {name: Field.of_rows(rows) for name, rows in self.initial_state(1).items()}

        def call(model: nn.ModuleDict, inputs: Tensors) -> Tensors:
            carried = {name: inputs[name] for name in state}
            decision = decide(model, self.layout.nest(inputs), carried)
            following = _as_next({**carried, **decision.state})
            return {"action": decision.action, **following, **decision.extras}

        outputs = self.action_fields | _as_next(state) | extras
        return inference.batched(thread, decide.__name__, call, self.layout.fields | state, outputs)


def _as_next(state: Mapping[str, Any]) -> dict[str, Any]:
    return {f"next.{name}": value for name, value in state.items()}
