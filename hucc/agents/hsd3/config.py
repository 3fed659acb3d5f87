from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from hucc.agents.skills.config import GoalAgentConfig, GoalsConfig
from hucc.errors import ConfigError
from hucc.schema import Count, Fraction
from hucc_launch.run_folder import RunFolder

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.spaces import Spaces

_REMEDY = "Name the folder of a run of agent=skills, such as experiment=pointmass_pretrain makes."


class Hsd3Config(GoalAgentConfig):
    skills: str | None
    goals: GoalsConfig | None
    subset: Literal["all"] | Annotated[tuple[str, ...], Field(min_length=1)] | None
    interval: Annotated[Count, Field(le=1000)]
    subset_entropy: Fraction

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.hsd3.agent import Hsd3

        return Hsd3(self, spaces)

    def implied_settings(self) -> Mapping[str, Any]:
        """The skills' goal space and network. Once they are saved, a run needs no other folder."""
        if self.skills is None:
            raise ConfigError(f"agent.skills: is required. {_REMEDY}")
        if self.goals is not None:
            return {}
        folder = Path(self.skills).expanduser().resolve()
        saved = RunFolder(folder).config() or {}
        if saved.get("agent", {}).get("kind") != "skills":
            raise ConfigError(f"agent.skills: {folder} holds no pre-training run. {_REMEDY}")
        if any(wrapper["kind"] == "normalize" for wrapper in saved["env"]["wrappers"]):
            raise ConfigError(
                f"agent.skills: {folder} normalised its observations, so its skills fit no other "
                "run. Pre-train without that wrapper."
            )
        network = {key: value for key, value in saved["model"].items() if key not in ("pi", "q")}
        agent = {"goals": saved["agent"]["goals"], "action_limit": saved["agent"]["action_limit"]}
        return {
            "agent": agent | {"skills": str(folder)},
            "model": {"lo": saved["model"].get("pi", network)},
        }
