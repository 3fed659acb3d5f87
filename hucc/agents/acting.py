"""Builds what actors and evaluations run for an agent."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from hucc import _native
from hucc.agents.base import Agent
from hucc.agents.built_in import BuiltInAgent
from hucc.agents.parts.policy import ActorContext as ActorContext
from hucc.agents.parts.policy import Decide, PolicyPart
from hucc.core.spaces import Field, Fields, team_size
from hucc.core.tensors import Tensors
from hucc.models.inference import Inference
from hucc.models.originals import has_original_methods
from hucc.models.recorded import Computation
from hucc.replay.writers import MAIN, Writer


def policy_function(
    agent: Agent, inference: Inference, thread: int, explore: bool = True
) -> _native.Function:
    """Returns the policy for one thread.

    That is the compiled form of a built-in policy, unless a user has changed how the agent acts.
    Otherwise it is `act` or `greedy`, which `inference` runs as a record or in torch.
    """
    if not explore:
        return inference.function(thread, _computation(agent, "greedy", agent.greedy, {}))
    act: Decide = agent.act
    fields = agent.extra_fields()
    if part := _part_of(agent):
        compiled = part.compiled(inference, thread) if _acts_as(agent, part) else None
        if isinstance(compiled, _native.Function):
            return compiled
        act, further = part.for_writer(compiled or act)
        fields = further | fields
    return inference.function(thread, _computation(agent, "act", act, fields))


def replay_actor(
    agent: Agent, context: ActorContext, replays: Mapping[str, _native.Replay]
) -> _native.Actor:
    """Builds the actor that produces replay items on one thread."""
    if (part := _part_of(agent)) and (own := part.actor(context, replays)):
        return own
    writer = agent.writer()
    assert isinstance(writer, Writer)
    return env_actor(agent, context, writer.build(replays[MAIN]))


def env_actor(
    agent: Agent,
    context: ActorContext,
    writer: _native.Writer,
    explore: bool = True,
    shaped: bool = True,
) -> _native.Actor:
    """Builds an actor that steps the context's envs and passes the steps to `writer`.

    Args:
        agent: Chooses the actions.
        context: The actor thread's envs and inference.
        writer: Receives the steps.
        explore: Whether to use the exploring policy instead of the greedy one.
        shaped: Whether the writer gets shaped rewards, and episodes that end at a lost life. If
            false, it gets the envs' true rewards and episodes.
    """
    thread, threads, envs, inference = context
    policy = policy_function(agent, inference, thread, explore)
    # Rows are interleaved across threads, so that a fast thread does not skew the data towards
    # high or low epsilons.
    all_states = agent.initial_state(threads * len(envs))
    state = {name: rows[thread::threads].copy() for name, rows in all_states.items()}
    return _native.EnvActor(envs.native, policy, state, writer, inference.progress, shaped)


def rows_per_env(agent: Agent) -> int:
    """Returns the most rows that one env can add to an inference batch."""
    part = _part_of(agent)
    return max(part.rows_per_env if part else 1, team_size(agent.spaces))


def _part_of(agent: Agent) -> PolicyPart | None:
    return agent.policy_part if isinstance(agent, BuiltInAgent) else None


def _acts_as(agent: Agent, part: PolicyPart) -> bool:
    """Whether all the code that the part's compiled form stands in for is hucc's own."""
    return (
        has_original_methods(agent, "act", "extra_fields")
        and (not part.calls_greedy or has_original_methods(agent, "greedy"))
        and has_original_methods(part, "act", *part.compiled_methods)
    )


def _computation(agent: Agent, name: str, decide: Decide, extras: Fields) -> Computation:
    state = {key: Field.of_rows(rows) for key, rows in agent.initial_state(1).items()}

    def call(model: nn.ModuleDict, inputs: Tensors) -> Tensors:
        carried = {key: inputs[key] for key in state}
        decision = decide(model, agent.layout.nest(inputs), carried)
        following = _as_next({**carried, **decision.state})
        return {"action": decision.action, **following, **decision.extras}

    outputs, owners = agent.action_fields | _as_next(state) | extras, (agent, _part_of(agent))
    return Computation(name, "", call, agent.layout, agent.initial_state, outputs, owners)


def _as_next(state: Mapping[str, Any]) -> dict[str, Any]:
    return {f"next.{name}": value for name, value in state.items()}
