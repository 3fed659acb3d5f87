"""All that setup and the loop know of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor, nn

from hucc import _native
from hucc.agents.protocols import RunSettings
from hucc.core.spaces import Arrays, Field, Fields, Layout, Spaces, is_hidden, team_size, without
from hucc.core.tensors import Tensors
from hucc.envs.vector import VectorEnv
from hucc.models.inference import Inference
from hucc.models.tree import SpacesTree
from hucc.replay.writers import MAIN, ItemLayout, Writer

# Keeps an item with no error in reach.
MIN_PRIORITY = 1e-6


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


class ActorContext(NamedTuple):
    """Where an actor works."""

    thread: int
    threads: int
    envs: VectorEnv
    inference: Inference


class Learner(ABC):
    # Work on a batch that needs no gradients, done on another thread while the batch before is
    # learnt from. Its arguments are the data, and how many items have come since each: [batch].
    prepare: Callable[[Tensors, Tensor], Tensors] | None = None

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

    def writer(self) -> Writer:
        """Needed unless the agent has an `actor` and `item_layouts` of its own."""
        raise NotImplementedError(f"{type(self).__name__} should say how it stores steps: writer()")

    def item_layouts(self, stacks: Collection[str]) -> dict[str, ItemLayout]:
        """A replay for each. MAIN sets the pace and takes the priorities. A batch of each other one
        comes with every batch of it, with fields named REPLAY.FIELD.

        `stacks` are the env's fields that are stacks of frames.
        """
        layout = self.writer().layout(self.layout.fields, self.action_fields | self.extra_fields())
        stacks = tuple(name for name in stacks if name in layout.step_fields)
        return {MAIN: layout._replace(stacks=stacks)}

    def actor(self, context: ActorContext, replays: Mapping[str, _native.Replay]) -> _native.Actor:
        """One thread's maker of replay items."""
        return self.env_actor(context, self.writer().build(replays[MAIN]))

    def env_actor(
        self,
        context: ActorContext,
        writer: _native.Writer,
        explore: bool = True,
        shaped: bool = True,
    ) -> _native.Actor:
        """Unless it is `shaped`, the writer gets the envs' own rewards and episodes."""
        thread, threads, envs, inference = context
        policy = (self.actor_policy if explore else self.greedy_policy)(inference, thread)
        # Dealt out, so that a fast thread doesn't favour one end of an epsilon ladder.
        everyones = self.initial_state(threads * len(envs))
        state = {name: rows[thread::threads].copy() for name, rows in everyones.items()}
        return _native.EnvActor(envs.native, policy, state, writer, inference.progress, shaped)

    def rows_per_env(self) -> int:
        """The most that one env asks of a network at once."""
        return max(1, team_size(self.spaces))

    def check(self, config: RunSettings) -> None:  # noqa: B027
        """Raises ConfigError if it cannot train with these settings on this machine."""

    def working_bytes(self, config: RunSettings, model: nn.ModuleDict) -> int:
        """What it needs of memory besides the models, the replays and their batches."""
        return 0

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
