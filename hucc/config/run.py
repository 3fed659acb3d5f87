"""A run's typed, validated config. Does not import torch, so that a sweep is checked quickly."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from omegaconf import DictConfig, OmegaConf
from pydantic import AfterValidator, PrivateAttr, model_validator

from hucc.agents.config import AgentConfig, BuiltInConfig
from hucc.agents.r2d2.config import R2d2Config
from hucc.config.callbacks import CallbackConfigs
from hucc.config.groups import AGENT_GROUP, GROUPS
from hucc.config.hindsight import obstacle_to_hindsight
from hucc.config.keys import may_change_in_fork, may_change_on_resume
from hucc.config.sections import (
    ActorsConfig,
    CheckpointConfig,
    Device,
    EvalConfig,
    LearnerConfig,
    LogConfig,
    VideoConfig,
    VisdomConfig,
)
from hucc.config.warm_start import RANDOM_START_KEYS, PartNames, without_random_start
from hucc.core.errors import ConfigError
from hucc.core.run_weights import EARLIER_FOLDER, last_weights, named_sweep, path_of
from hucc.core.schema import (
    Count,
    NotNegative,
    Number,
    Positive,
    Section,
    Whole,
    merged,
    packaged_choices,
    packaged_defaults,
    require_within_limits,
)
from hucc.envs.config import (
    EnvConfig,
)
from hucc.models.config import ModelConfig
from hucc.models.optim import OptimConfig
from hucc.replay.config import ReplayConfig, with_one_ratio
from hucc_launch.common.errors import LaunchError, one_line
from hucc_launch.common.secrets import Secrets, resolved_with_secrets
from hucc_launch.common.settings import flat_items, is_under
from hucc_launch.common.text import listed

# The built-in agents with a replay that cannot learn from a dataset, and why.
_NEED_OWN_STEPS = {
    "r2d2": "its items hold the recurrent state of the policy that acted",
    "hsd3": "its items hold the goals that its policy chose",
    "skills": "it sets goals and rewards while it acts",
    "rebel": "it learns from the subgames that it solves",
    "efficientzero": "its items hold the results of its searches",
}


def _weights_file(name: str | Path) -> str:
    """Resolves a run folder to its newest checkpoint, and any other path to an absolute path.

    Pinning the file makes all runs of one config start from the same weights. A resumed run does
    not read the file. A sweep stays one, so that its followers' seeds are seeds of one config.
    """
    if EARLIER_FOLDER in str(name):
        return str(name)
    path = path_of(str(name))
    return str(named_sweep(path, "init_from") or last_weights(path, "init_from") or path)


def no_weights_at(path: Path) -> str:
    """Returns the message for a checkpoint file that does not exist."""
    if path.parent.name != "checkpoints":
        remedy = "Pass a run folder, a checkpoint, or a state dict from torch.save or numpy.savez."
    elif path.stem.isdigit():
        remedy = "The checkpoint may have been deleted. Pass the run folder instead."
    else:
        found = listed(sorted(each.name for each in path.parent.glob("*.npz"))) or "none"
        remedy = (
            "A run writes best.npz with checkpoint.keep_best=true, and eval-STEP.npz with "
            f"checkpoint.keep_evaluated=true. This folder has: {found}."
        )
    return f"there are no weights at {path}. {remedy}"


@dataclass
class _Replaced:
    """The agent's values before a warm start has changed them. Equal configs may differ in it."""

    agent: dict[str, Any] = field(default_factory=dict, compare=False)


class Config(Section):
    """All the settings of a run. conf/config.yaml documents the keys and holds their defaults."""

    env: EnvConfig
    model: ModelConfig
    agent: AgentConfig
    replay: ReplayConfig
    optim: OptimConfig

    seed: Whole
    init_from: Annotated[str | Path, AfterValidator(_weights_file)] | None
    init_parts: PartNames | None
    device: Device
    max_steps: Count
    final_updates: Whole
    max_time_s: Positive | None
    stop_at_return: Number | None
    deterministic: bool
    inference: Literal["auto", "compiled", "torch"]
    dump_state_counts: Whole | None
    state_count_bonus: NotNegative
    callbacks: CallbackConfigs
    actors: ActorsConfig
    learner: LearnerConfig
    eval: EvalConfig
    log: LogConfig
    video: VideoConfig
    visdom: VisdomConfig
    checkpoint: CheckpointConfig

    _secrets: Secrets = PrivateAttr(default_factory=Secrets)
    _replaced: _Replaced = PrivateAttr(default_factory=_Replaced)

    @model_validator(mode="after")
    def _lockstep_needs_a_ratio(self) -> Self:
        if self.deterministic and not self.replay.is_offline and self.replay.ratio is None:
            raise ValueError(
                "replay.samples_per_insert: cannot be null with deterministic=true, which uses it "
                "to alternate between acting and learning. Set it, or replay.updates_per_step."
            )
        return self

    @model_validator(mode="after")
    def _can_use_dataset(self) -> Self:
        if not self.replay.dataset_rows:
            return self
        if not self.agent.has_replay or self.agent.kind in _NEED_OWN_STEPS:
            reason = _NEED_OWN_STEPS.get(self.agent.kind, "it learns from its own rollouts")
            raise ValueError(
                f"replay.dataset: agent={self.agent.kind} cannot use one, because {reason}. Remove "
                "it, or choose an agent such as sac, td3 or dqn."
            )
        reasons = {
            "agent.hindsight": self.hindsight and "goals are not relabelled",
            "state_count_bonus": self.state_count_bonus and "rewards would lack the bonus",
        }
        if self.replay.is_offline:
            given = self.final_updates, self.dump_state_counts, self.actors.ray
            keys = compress(("final_updates", "dump_state_counts", "actors.ray"), given)
            reasons |= dict.fromkeys(keys, "share is 1, so that no env is stepped for training")
        if key := next(filter(reasons.get, reasons), None):
            raise ValueError(
                f"{key}: cannot be used with replay.dataset, whose {reasons[key]}. Remove one of "
                "the two."
            )
        return self

    @model_validator(mode="after")
    def _ratio_suits_the_items(self) -> Self:
        if isinstance(self.agent, R2d2Config):  # other agents' items are known only in a run
            self.replay.check_item_length(self.agent.length)
        return self

    @model_validator(mode="after")
    def _ray_is_compatible(self) -> Self:
        for key in ("deterministic", "dump_state_counts", "state_count_bonus"):
            if self.actors.ray and getattr(self, key):
                raise ValueError(
                    f"{key}: this setting is incompatible with actors=ray, because it needs the "
                    "actors in this process. Remove one of the two."
                )
        return self

    @model_validator(mode="after")
    def _hindsight_is_possible(self) -> Self:
        settings = self.agent, self.env, self.state_count_bonus, bool(self.actors.ray)
        if self.hindsight and (obstacle := obstacle_to_hindsight(*settings)):
            raise ValueError(f"agent.hindsight: {obstacle}, or set agent.hindsight=0.")
        return self

    @property
    def hindsight(self) -> int:
        """The relabelled goals for each real one. A user's own key of that name is not this."""
        return getattr(self.agent, "hindsight", 0) if isinstance(self.agent, BuiltInConfig) else 0

    @property
    def keeps_replay(self) -> bool:
        """Whether the replay's files are kept after the run has finished.

        By default a deterministic run keeps them, so that extending it gives the same results as an
        uninterrupted run.
        """
        keep = self.checkpoint.keep_replay
        return self.deterministic if keep is None else keep

    @property
    def secrets(self) -> Secrets:
        """The values that came from the environment. Nothing that others may read can have them."""
        return self._secrets

    def with_secrets(self, secrets: Secrets, given: Mapping[str, Any] | None = None) -> "Config":
        """Returns a copy that also has these secrets, of the settings `given` to make it."""
        if not secrets:
            return self
        copy, settings = self.model_copy(), self.to_dict()
        own = secrets.carried(dict(given or settings), settings).labelled()
        copy._secrets = own | self.secrets
        return copy

    def to_saved(self) -> dict[str, Any]:
        """Like `to_dict`, for a file. A secret's interpolation stands in for its value."""
        settings = self.secrets.with_texts(self.to_dict())
        paths = [list(path) for path in self.secrets.entries]
        return settings | {"secrets": paths} if paths else settings

    def require_values(self, *roots: str) -> None:
        """Raises ConfigError if a saved config lacks a secret's value under one of these keys."""
        _refuse_missing(self.secrets, roots)

    def with_changes(self, changes: Mapping[str, Any]) -> "Config":
        """Returns a validated copy with these nested values merged in."""
        return self._changed(changes, self.secrets)

    def _changed(self, changes: Mapping[str, Any], secrets: Secrets) -> "Config":
        """Decides on the random start anew, since the changes may add or remove a warm start."""
        replaced = self._replaced.agent
        settings = merged(merged(self.to_dict(), {"agent": replaced}), with_one_ratio(changes))
        kept = [key for key in RANDOM_START_KEYS if key.removeprefix("agent.") not in replaced]
        asked = [*dict(flat_items(changes)), *(kept if self.init_from else ())]
        return parse_config(settings, secrets).warm_started(asked)

    def warm_started(self, asked: Collection[str]) -> "Config":
        """Returns the config without a random start, if its policy comes from `init_from`.

        `asked` are the keys that the user has set, which keep their values.
        """
        changes = self.init_from and without_random_start(self.agent, self.init_parts, asked)
        if not changes:
            return self
        config = parse_config(merged(settings := self.to_dict(), {"agent": changes}), self.secrets)
        config._replaced = _Replaced({name: settings["agent"][name] for name in changes})
        return config

    def with_overrides(self, overrides: Sequence[str]) -> "Config":
        """Returns a copy with `key=value` overrides applied. They cannot select group options."""
        if wrong := [each for each in overrides if "=" not in each]:
            raise ConfigError(f"{wrong[0]}: should have the form key=value.")
        for group, _, value in (each.lstrip("+").partition("=") for each in overrides):
            if value.isidentifier() and any(group == each.name for each in GROUPS):
                raise ConfigError(
                    f"{group}: a trained run cannot take another option of this group. Change its "
                    f"keys, as in {group}.KEY=VALUE."
                )
        try:
            changes = OmegaConf.from_dotlist([each.lstrip("+") for each in overrides])
        except yaml.YAMLError as error:
            raise ConfigError(f"{' '.join(overrides)}: {one_line(error)}") from None
        values, secrets = resolved(changes)
        return self._changed(values, self.secrets | secrets)

    def keys_that_differ(self, other: "Config") -> list[str]:
        ours, theirs = dict(flat_items(self.to_dict())), dict(flat_items(other.to_dict()))
        return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]

    def conflicts_with(
        self, earlier: "Config", is_fork: bool = False, ignored: Collection[str] = ()
    ) -> list[str]:
        """Describes each difference from an earlier attempt's config that prevents resuming."""
        now, then = dict(flat_items(self.to_dict())), dict(flat_items(earlier.to_dict()))
        # If one of these is needed but not set, the env's spaces differ, or the env is refused.
        declared = "env.mask_from_info", "env.autoreset_mode", "env.wrappers_end_episodes"
        then |= {key: None for key in (*declared, "agent.gamma") if now.get(key) is None}
        hidden = {key for each in (self, earlier) for key in each.secrets.shown(each.to_dict())}
        return [
            f"{key}, which is read from the environment, has changed"
            if is_under(key, hidden)
            else f"{key} was {then.get(key, 'not set')} and is now {now.get(key, 'not set')}"
            for key in now | then
            if now.get(key) != then.get(key) and not may_change_on_resume(key)
            if not (is_under(key, ignored) or (is_fork and self.may_change_in_fork(key)))
        ]

    def may_change_in_fork(self, key: str) -> bool:
        return may_change_in_fork(key, self.agent.kind in AGENT_GROUP.built_in)


ConfigLike = Config | DictConfig | Mapping[str, Any]


def parse_config(
    source: ConfigLike, secrets: Secrets | None = None, asked: Collection[str] | None = None
) -> Config:
    """Validates a config that Hydra composed, or a nested dict. Missing keys get their defaults.

    `secrets` are those among the values that have already been resolved. `asked` are the keys that
    the user has set, as opposed to a preset. By default they are all the keys of a dict.
    """
    if isinstance(source, Config):
        return source
    given, found = resolved(source)
    secrets = secrets | found if secrets else found
    with secrets.redacting_errors():
        try:
            config = _validated(given).with_secrets(secrets, given)
        except ConfigError:
            _refuse_missing(secrets.within(given), [*Config.model_fields])
            raise
    if not config.init_from:
        return config
    if asked is None:
        asked = () if isinstance(source, DictConfig) else dict(flat_items(given))
    if "init_from" not in asked:  # a file that sets up a warm start means the values that it gives
        is_built_in = (kind := config.agent.kind) in AGENT_GROUP.built_in
        packaged = packaged_defaults(f"agent/{kind}") if is_built_in else {}
        defaults = dict(flat_items(packaged, "agent."))
        own = flat_items(given.get("agent", {}), "agent.")
        asked = [*asked, *(key for key, value in own if value != defaults.get(key))]
    return config.warm_started(asked)


def _validated(given: Mapping[str, Any]) -> Config:
    defaults = {**packaged_defaults("config"), "replay": packaged_defaults("replay/prioritized")}
    require_within_limits(given, "config")
    if (agent := AGENT_GROUP.parse(given.get("agent", {}))).kind in AGENT_GROUP.built_in:
        defaults = merged(defaults, packaged_choices(f"agent/{agent.kind}"))
    settings = merged(defaults, with_one_ratio(given))
    settings.pop("hydra", None)
    if "experiment" in settings:
        raise ConfigError("experiment: a preset's file must start with `# @package _global_`.")
    settings = merged(settings, agent.implied_settings(settings))
    groups = {group.name: group.parse(settings.get(group.name, {})) for group in GROUPS}
    return Config.parse(settings | groups)


def _refuse_missing(secrets: Secrets, roots: Sequence[str]) -> None:
    if keys := [key for key in secrets.missing if is_under(key, roots)]:
        raise ConfigError(
            f"{keys[0]}: the run read this from the environment, as {secrets.missing[keys[0]]}. "
            "Only its owner can get the value from the run's folder. Set the variable."
        ) from None


def resolved(source: DictConfig | Mapping[str, Any]) -> tuple[Any, Secrets]:
    if not isinstance(source, DictConfig):
        return source, Secrets()
    try:
        return resolved_with_secrets(source)
    except LaunchError as error:
        raise ConfigError(str(error)) from None
