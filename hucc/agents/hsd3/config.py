from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from hucc.agents.config import BuiltInConfig
from hucc.agents.skills.config import GoalsConfig, lacks_goals
from hucc.core.errors import ConfigError
from hucc.core.run_weights import EARLIER_FOLDER, last_weights, named_sweep, path_of, run_of_sweep
from hucc.core.schema import Count, Fraction, NotNegative, Number, Positive, listed
from hucc_launch.folders.run_folder import RunFolder

if TYPE_CHECKING:
    from hucc.agents.base import Agent
    from hucc.core.spaces import Spaces

_REMEDY = "Set it to the folder of an agent=skills run, such as experiment=pointmass_pretrain."


class Hsd3Config(BuiltInConfig):
    gamma: Fraction
    polyak: Fraction
    action_limit: Positive
    temperature: Positive
    temperature_lr: NotNegative
    target_entropy: Number
    skills: str | None
    goals: GoalsConfig | None
    subset: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(listed)] | None
    interval: Annotated[Count, Field(le=1000)]
    subset_entropy: Fraction

    built_in_learner = "hucc.agents.hsd3:Hsd3Learner"

    @classmethod
    def lacks(cls, spaces: "Spaces") -> str | None:
        return lacks_goals(spaces)

    def unused_keys(self) -> Mapping[str, str]:
        unused = {"agent.action_limit": "it is taken from agent.skills"}
        if not self.temperature_lr:
            keys = "agent.target_entropy", "agent.subset_entropy"
            unused |= dict.fromkeys(keys, "agent.temperature_lr is 0")
        if self.subset:
            unused["agent.subset_entropy"] = "agent.subset fixes the subset"
        return unused

    def owning_networks(self) -> Mapping[str, Sequence[str]]:
        return {"log_temperatures": ["hi.pi_task", "hi.pi_subgoal"]}

    def build(self, spaces: "Spaces") -> "Agent":
        from hucc.agents.hsd3.agent import Hsd3

        return Hsd3(self, spaces)

    def implied_settings(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Reads the checkpoint path, goal space and network settings from the pre-training run.

        A resumed run already has them in its saved config.
        """
        if self.skills is None:
            raise ConfigError(f"agent.skills: is required. {_REMEDY}")
        if _normalizes(given):
            raise ConfigError(
                "env.wrappers: the skills need unnormalised observations. "
                "Remove the normalize wrapper."
            )
        if self.goals is not None:
            return {}
        skills, saved = _load_pretraining(path_of(self.skills), given)
        if "lo" in given.get("model", {}):
            raise ConfigError(
                "model.lo: is taken from the run that trained the skills, and cannot be set. "
                "Remove it."
            )
        network = {key: value for key, value in saved["model"].items() if key not in ("pi", "q")}
        agent = {"goals": saved["agent"]["goals"], "action_limit": saved["agent"]["action_limit"]}
        return {
            "agent": agent
            | {"skills": self.skills if EARLIER_FOLDER in self.skills else str(skills)},
            "model": {"lo": saved["model"].get("pi", network)},
        }


def _load_pretraining(source: Path, given: Mapping[str, Any]) -> tuple[Path, Mapping[str, Any]]:
    """Returns the pre-training run's checkpoint, or its sweep, and that run's config."""
    if skills := named_sweep(source, "agent.skills"):
        folder = run_of_sweep(skills, "agent.skills", given).path
    elif len(source.parents) > 1 and (source.is_file() or source.parent.name == "checkpoints"):
        skills, folder = source, source.parents[1]
    else:
        skills, folder = last_weights(source, "agent.skills"), source
    saved = RunFolder(folder).config() or {}
    if saved.get("agent", {}).get("kind") != "skills" or skills is None:
        raise ConfigError(
            f"agent.skills: {source} holds no pre-trained skills. {_REMEDY} To resume an hsd3 run "
            "whose skills folder has moved, pass only that run's hydra.run.dir."
        )
    if _normalizes(saved):
        raise ConfigError(
            f"agent.skills: {folder} was trained on normalised observations, so its skills cannot "
            "be used in another run. Pre-train again without the normalize wrapper."
        )
    return skills, saved


def _normalizes(settings: Mapping[str, Any]) -> bool:
    wrappers = settings.get("env", {}).get("wrappers") or ()
    return "normalize" in (
        each.get("kind") if isinstance(each, Mapping) else each for each in wrappers
    )
