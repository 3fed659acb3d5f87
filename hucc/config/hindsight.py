"""What `agent.hindsight` needs of a run's other settings, and of its env's spaces."""

from typing import TYPE_CHECKING

from hucc.agents.config import AgentConfig
from hucc.core.errors import ConfigError
from hucc.envs.config import EnvConfig, GymConfig

if TYPE_CHECKING:
    from hucc.core.spaces import Spaces


def obstacle_to_hindsight(
    agent: AgentConfig, env: EnvConfig, bonus: float, has_ray: bool
) -> str | None:
    """Returns why the run cannot relabel goals, with the remedy, if it cannot."""
    if agent.kind == "skills":
        return "agent=skills sets goals of its own. Use agent=sac"
    if not isinstance(env, GymConfig) or env.vectorized:
        return (
            "needs a single env's compute_reward(achieved_goal, desired_goal, info). Use env=gym "
            "with env.vectorized=false"
        )
    if getattr(agent, "n_step", 1) != 1:
        return "the later actions of an n-step return aim at the real goal. Set agent.n_step=1"
    if bonus:
        return "relabelled rewards would lack the state_count_bonus. Remove that"
    if has_ray:
        return "is incompatible with actors=ray. Use env.workers for more processes"
    return None


def require_goals(env: "Spaces", wrapped: "Spaces") -> None:
    """Raises ConfigError unless the spaces have goals, before and after hucc's wrappers."""
    from hucc.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL, Layout

    fields = Layout(env.observation).fields
    if ACHIEVED_GOAL not in fields or fields[ACHIEVED_GOAL] != fields.get(DESIRED_GOAL):
        raise ConfigError(
            "agent.hindsight: needs a Dict observation whose achieved_goal and desired_goal are "
            f"arrays of one shape and type, and this env has {env.observation}. Add those keys, "
            "or set agent.hindsight=0."
        )
    if DESIRED_GOAL not in Layout(wrapped.observation).fields:
        raise ConfigError(
            "agent.hindsight: needs the goals as keys of their own. Remove flatten from "
            "env.wrappers: the networks take a Dict as it is."
        )
