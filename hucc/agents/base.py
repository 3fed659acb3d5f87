"""All that setup and the loop know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from hucc import _native
from hucc.inference import Inference, Tensors
from hucc.models.tree import SpacesTree
from hucc.replay.writers import Writer
from hucc.spaces import Arrays, Field, Fields, Layout, Spaces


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
    metrics: Mapping[str, float]  # logged under train/; one that is not finite ends the run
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
    any thread may call it."""

    objective = Objective()
    step_unit = "env steps"

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self.layout = Layout(spaces.observation)
        self.action_fields = Layout(spaces.action, "action").fields

    @abstractmethod
    def model_spaces(self) -> SpacesTree:
        """The model dict's shape, with what each module takes in and puts out."""

    @abstractmethod
    def writer(self) -> Writer: ...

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
        state = {name: Field.of_rows(rows) for name, rows in self.initial_state(1).items()}

        def call(model: nn.ModuleDict, inputs: Tensors) -> Tensors:
            carried = {name: inputs[name] for name in state}
            decision = self.act(model, self.layout.nest(inputs), carried)
            following = _as_next({**carried, **decision.state})
            return {"action": decision.action, **following, **decision.extras}

        outputs = self.action_fields | _as_next(state) | self.extra_fields()
        return inference.batched(thread, "act", call, self.layout.fields | state, outputs)


def _as_next(state: Mapping[str, Any]) -> dict[str, Any]:
    return {f"next.{name}": value for name, value in state.items()}
