"""The parts of a run, and one update of its learner."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from hucc import _native
from hucc.agents.attributes import Attributes
from hucc.agents.base import Agent
from hucc.agents.learner import Learner, Update
from hucc.agents.parts.target_network import TargetNetwork
from hucc.capture.sources import is_huccs, is_users
from hucc.config import Config
from hucc.config.compatibility import describe_fields
from hucc.core.errors import ConfigError
from hucc.core.rank_info import rank_info
from hucc.core.seeding import random_state, restore_random_state
from hucc.core.spaces import describe_space, team_size
from hucc.core.tensors import Tensors
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import Policy
from hucc.evaluation.scoring import Evaluate
from hucc.models.copying import eval_view
from hucc.models.edits import attributes_of, edits_of, load_attributes
from hucc.models.optim import OptimConfig
from hucc.models.precision import network_precision
from hucc.models.replica import HOOK_LOCK
from hucc.models.tree import leaves
from hucc.training.clock import LearnerClock
from hucc.training.engine import parameter_count
from hucc.training.experience.source import ExperienceSource
from hucc.training.experience.state_counts import StateCounter
from hucc.training.prefetcher import DeviceBatch, Prefetcher
from hucc.training.rate_schedule import RateSchedule
from hucc.training.user_code import UserCode


@dataclass(repr=False, eq=False)
class TrainingSetup:
    """The parts of a run, as built by `hucc.setup_training`.

    Call `close`, or use the setup in a `with` block, to stop its threads and close its envs.

    Attributes:
        config: The validated config.
        device: The learner's device.
        envs: A vector env for each actor thread of this process.
        eval_envs: The vector env for evaluation.
        wrapping: hucc's env wrappers, with their running statistics.
        state_counter: Counts the states that training visits, if the config asks for that.
        agent: The algorithm.
        model: The networks, in a nested dict.
        optimizers: An optimiser for each network that learns, nested as the model is.
        learner: The algorithm's update.
        source: Where the batches come from.
        prefetcher: Moves batches to the device.
        evaluate: The function that scores the policy. Assign another one to replace it.
        is_closed: Whether `close` has been called.
        user_code: Whether a user's code has run since the update was last recorded.
    """

    config: Config
    device: torch.device
    envs: list[VectorEnv]
    eval_envs: VectorEnv
    wrapping: WrapperStack
    state_counter: StateCounter | None
    agent: Agent
    model: nn.ModuleDict
    optimizers: dict[str, Any]
    learner: Learner
    source: ExperienceSource
    prefetcher: Prefetcher
    evaluate: Evaluate
    is_closed: bool = False
    user_code: UserCode = field(default_factory=UserCode)
    _periodic_work_done: int = 0  # the number of updates after which actions last ran
    _resources: ExitStack = field(default_factory=ExitStack)

    @property
    def policy(self) -> Policy:
        """A greedy policy that shares the learner's weights and runs the model in eval mode."""
        return Policy(self.agent, eval_view(self.model))

    def learn(self, batch: DeviceBatch, updates: int = 0) -> Update:
        """Makes one update in torch. `updates` counts the earlier ones, for the schedules."""
        self.do_periodic_work(updates)
        self.set_learning_rates(updates)
        return self.run_update(batch)

    def has_periodic_work(self, updates: int) -> bool:
        """Whether an action has yet to run between this many updates and the next."""
        is_due = any(updates % interval == 0 for interval, _ in self.learner.periodic_work)
        return is_due and updates > self._periodic_work_done

    def do_periodic_work(self, updates: int) -> None:
        """Calls the actions that are due after this many updates, unless that has been done."""
        if not self.has_periodic_work(updates):
            return
        self._periodic_work_done = updates
        for interval, action in self.learner.periodic_work:
            if updates % interval == 0:
                with self.clock.in_use():
                    action()
                # torch's code counts too, as a scheduler's step changes a rate in Python.
                if not is_huccs(action):
                    self.user_code.has_run = True
                    self.follow_edits_in_targets()  # or the next update would seem to make them

    def follow_edits_in_targets(self) -> None:
        """Gives the target networks any new layers and settings of their online networks."""
        for target in self._targets():
            target.follow_structure()

    def restart_learners_targets(self) -> None:
        """Copies the networks that only the learner holds to their targets."""
        for target in self._targets():
            if target.online not in self.model.modules():
                target.copy_from_online()

    def _targets(self) -> list[TargetNetwork[Any]]:
        held = (*vars(self.learner).values(), *(each for each, _ in self.learner._added_targets))
        return [each for each in held if isinstance(each, TargetNetwork)]

    def updates_without_periodic_work(self, updates: int) -> int | None:
        """Returns how many further updates have no action beside them, or None if there is none."""
        if self.has_periodic_work(updates):
            return 0
        intervals = (interval for interval, _ in self.learner.periodic_work)
        return min((each - 1 - updates % each for each in intervals), default=None)

    def set_learning_rates(self, updates: int) -> None:
        for schedule in self.rate_schedules:
            schedule.apply(updates)

    def run_update(self, batch: DeviceBatch) -> Update:
        learner, context = self.learner, self.learner._hucc
        context.logged, context.scratch = {}, {}
        with self._learning():
            with learner._showing(batch=batch.data):
                data = learner._augmented(batch.data)
            with learner._showing(batch=data):
                update = learner.update(data, batch.weights)
        learner._end_update()
        context.updates.add_(1)
        return update._replace(metrics={**learner._logged_update().metrics, **update.metrics})

    def rollout_targets(self, rollout: Tensors) -> Tensors:
        """Returns the learner's further fields for a rollout, in new contiguous tensors."""
        with self._learning(), torch.no_grad():
            targets = self.learner.rollout_targets({k: t.detach() for k, t in rollout.items()})
        shape = rollout["reward"].shape
        for name, rows in targets.items():
            if rows.shape[:2] != shape or rollout.get(name, rows).shape != rows.shape:
                raise ConfigError(
                    f"{type(self.learner).__name__}.rollout_targets: {name} has the shape "
                    f"{list(rows.shape)}. Give it a row for each step and env, {list(shape)}."
                )
        return {
            name: rows.detach().to(self.device, copy=True, memory_format=torch.contiguous_format)
            for name, rows in targets.items()
        }

    def needs_next_observations(self) -> bool:
        """Whether an update on a rollout may read the observations after its steps."""
        learner = self.learner
        is_built_in = is_huccs(learner.update) and not (is_users(learner) or is_users(self.agent))
        return not is_built_in or getattr(learner, "reads_next_observations", True)

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Runs the learner's code in the configured precision, on the run's clock."""
        precision = network_precision(self.device, self.config.learner.precision)
        with precision, self.clock.in_use(), HOOK_LOCK:
            yield

    def learner_attributes(self) -> Attributes:
        """Lists what the learner holds besides the agent, the model and the model's optimisers."""
        model, optimizers = self.model, (each for _, each in leaves(self.optimizers))
        parts = *model.modules(), *model.parameters(), *model.buffers(), *optimizers
        return Attributes(self.learner, skipped=(self.agent, self.config.agent, *parts))

    def named_modules(self) -> dict[str, nn.Module]:
        """Returns every module of the model, and of the networks that only the learner holds."""
        modules = dict(self.model.named_modules(prefix="model"))
        for name, network in self.learner_attributes().of_type(nn.Module).items():
            modules.update(network.named_modules(prefix=f"learner.{name}"))
        return modules

    def named_parameters(self) -> dict[str, Tensor]:
        """Returns every tensor of the model or of the learner that can get a gradient."""
        attributes = self.learner_attributes()
        found: dict[str, Tensor] = dict(self.model.named_parameters("model"))
        for name, network in attributes.of_type(nn.Module).items():
            found.update(network.named_parameters(f"learner.{name}"))
        found |= {f"learner.{name}": each for name, each in attributes.of_type(Tensor).items()}
        return {name: each for name, each in found.items() if each.requires_grad and each.is_leaf}

    def inherited_state(self) -> Tensors:
        """Returns the learner's own networks, and the tensors that it says the weights depend on.

        Target networks are left out, as they start as copies.
        """
        attributes, tensors = self.learner_attributes(), self.learner.inherited_state()
        targets = [each.network for each in attributes.of_type(TargetNetwork).values()]
        added = self.learner._hucc.added
        held = attributes.of_type(nn.Module).items()
        others = {name: each for name, each in held if each not in added.values()}
        for name, network in (added | others).items():
            if network not in targets:
                state = network.state_dict(prefix=f"{name}.").items()
                tensors = tensors | {key: each for key, each in state if isinstance(each, Tensor)}
        return tensors

    def policy_state(self) -> dict[str, Any]:
        """Returns the part of the state from which `load_policy` rebuilds the policy."""
        return {
            "config": self.config.to_saved(),
            "spaces": [describe_space(space) for space in self.wrapping.inner],
            "wrappers": self.wrapping.shared,
            "model": self.model.state_dict(),
            "model_attributes": attributes_of(self.model),
            "edits": edits_of(self.model),
            "inherited": self.inherited_state(),
        }

    def state_dict(self, paused: bool) -> dict[str, Any]:
        """Returns all state but the source's stores. `paused` says whether the source is paused."""
        return {
            **self.policy_state(),
            "state_counts": self.state_counter and self.state_counter.state_dict(),
            "optimizers": {path: each.state_dict() for path, each in leaves(self.optimizers)},
            "learner": self.learner.state_dict(),
            "periodic_work_done": self._periodic_work_done,
            "actors": self.source.state_dict(paused),
            "dataset": self.source.dataset_digest,
            "random": random_state(),
        }

    def load_state_dict(self, state: dict[str, Any], updates: int = 0) -> None:
        """Continues from a state that was saved after this many updates."""
        self.model.load_state_dict(state["model"])
        load_attributes(self.model, state.get("model_attributes", {}))
        for path, optimizer in leaves(self.optimizers):
            optimizer.load_state_dict(state["optimizers"][path])
        self.learner._hucc.updates.fill_(updates)
        self._periodic_work_done = state.get("periodic_work_done", updates)
        self.learner.load_state_dict(state["learner"])
        self.wrapping.load(state["wrappers"])
        if self.state_counter and state["state_counts"]:
            self.state_counter.load_state_dict(state["state_counts"])
        self.source.load_state_dict(state["actors"], updates)
        if state["random"]:
            restore_random_state(state["random"])

    def close(self) -> None:
        """Stops the setup's threads and closes its envs. It is safe to call more than once."""
        self.is_closed = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        """Describes what was built. These are also the first lines of a run's log."""
        config, spaces = self.config, self.agent.spaces
        env_name = getattr(config.env, "id", None) or config.env.kind
        team = f", for a team of {team_size(spaces)}" if config.env.is_team else ""
        own_actions, actions = self.wrapping.inner.action, str(spaces.action)
        if str(own_actions) != actions:
            actions = f"{own_actions}, which the agent takes as {actions}"
        variant = getattr(config.agent, "learner", None)
        agent = config.agent.kind + (f", with the learner {variant}" if variant else "")
        rows = [
            ("env", f"{env_name}: {describe_fields(spaces)}; actions {actions}"),
            ("agent", agent + team),
            *(
                ("model", f"{path}: {module}, {parameter_count(module):,} parameters")
                for path, module in (*leaves(self.model), *self.learner._hucc.added.items())
            ),
            ("learner", self._describe_learner()),
            *self.source.describe().items(),
        ]
        return "\n".join(f"{label:<10}{text}" for label, text in rows)

    def _describe_learner(self) -> str:
        settings, ranks = self.config.learner, rank_info().world_size
        manner = f", {settings.precision}" if settings.precision != "float32" else ""
        manner += f", through {settings.torch_compile}" if settings.torch_compile else ""
        one_of = f", one of {ranks} ranks" if ranks > 1 else ""
        return f"device {self.device}{manner}, threads {torch.get_num_threads()}{one_of}"

    @functools.cached_property
    def kernels(self) -> tuple[str, _native.ThreadPool]:
        """The instruction set and the threads of the learner's records. A pool has at most 64."""
        return _native.instruction_sets()[0], _native.ThreadPool(min(torch.get_num_threads(), 64))

    @functools.cached_property
    def clock(self) -> LearnerClock:
        return LearnerClock(self.config.max_steps, self.device, self.config.replay.is_offline)

    @functools.cached_property
    def rate_schedules(self) -> list[RateSchedule]:
        """One for each optimiser whose learning rate changes."""
        settings = (
            (functools.reduce(OptimConfig.at, path.split("."), self.config.optim), optimizer)
            for path, optimizer in leaves(self.optimizers)
        )
        return [RateSchedule(own, each, self.clock) for own, each in settings if own.is_scheduled]
