"""A run's whole config, typed and validated. Imports no torch, so a sweep is checked quickly."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from hucc.agents.apex.config import ApexConfig
from hucc.agents.config import AgentConfig
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.r2d2.config import R2d2Config
from hucc.agents.rebel.config import RebelConfig
from hucc.agents.sac.config import SacConfig
from hucc.agents.skills.config import SkillsConfig
from hucc.envs.compiled.config import (
    CartPoleConfig,
    CatchConfig,
    HanabiConfig,
    KuhnPokerConfig,
    LiarsDiceConfig,
    MemoryConfig,
    PendulumConfig,
    PointMassConfig,
    TinyHanabiConfig,
)
from hucc.envs.config import (
    AtariConfig,
    BiskConfig,
    EnvConfig,
    EnvPoolConfig,
    GymConfig,
    NativeConfig,
)
from hucc.errors import ConfigError
from hucc.models.config import CnnConfig, D2rlConfig, MlpConfig, ModelConfig, ResnetConfig
from hucc.models.optim import AdamConfig, OptimConfig, RmspropConfig, SgdConfig
from hucc.replay.config import ReplayConfig
from hucc.saving.retention import newest_checkpoint
from hucc.schema import (
    Count,
    Fraction,
    Group,
    NotNegative,
    Number,
    Positive,
    Section,
    Whole,
    listed,
    merged,
    packaged_defaults,
    require_modest,
)
from hucc_launch.errors import one_line
from hucc_launch.settings import flat_items, is_under

_ENVS: dict[str, type[EnvConfig]] = {
    "cartpole": CartPoleConfig,
    "gym": GymConfig,
    "pendulum": PendulumConfig,
    "pointmass": PointMassConfig,
    "catch": CatchConfig,
    "memory": MemoryConfig,
    "hanabi": HanabiConfig,
    "tiny_hanabi": TinyHanabiConfig,
    "liars_dice": LiarsDiceConfig,
    "kuhn_poker": KuhnPokerConfig,
    "atari": AtariConfig,
    "bisk": BiskConfig,
    "envpool": EnvPoolConfig,
    "native": NativeConfig,
}
AGENTS: dict[str, type[AgentConfig]] = {
    "apex": ApexConfig,
    "r2d2": R2d2Config,
    "sac": SacConfig,
    "skills": SkillsConfig,
    "hsd3": Hsd3Config,
    "rebel": RebelConfig,
    "efficientzero": EfficientZeroConfig,
}
_AGENT = Group("agent", AgentConfig, AGENTS)
GROUPS: tuple[Group[Any], ...] = (
    Group("env", EnvConfig, _ENVS),
    Group(
        "model",
        ModelConfig,
        {"mlp": MlpConfig, "d2rl": D2rlConfig, "cnn": CnnConfig, "resnet": ResnetConfig},
    ),
    _AGENT,
    Group("optim", OptimConfig, {"adam": AdamConfig, "rmsprop": RmspropConfig, "sgd": SgdConfig}),
)

BUDGET_KEYS = ("max_steps", "final_updates", "max_time_s", "stop_at_return")
# Resources and reporting. They, and all under them, are no part of a run's id in a sweep.
INERT_KEYS = (
    "device",
    "inference",
    "actors.devices",
    "actors.copies_per_device",
    "actors.ray.address",
    "actors.ray.gpus",
    "actors.max_batch",
    "actors.stuck_after_s",
    "learner",
    "env.workers",
    "env.threads",
    "replay.prefetch",
    "dump_state_counts",
    "eval.interval",
    "log",
    "video",
    "visdom",
    "checkpoint",
)
_FREE_ON_RESUME = (*BUDGET_KEYS, *INERT_KEYS, "actors", "eval")


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
    return name


def _actors_device(name: str) -> str:
    if not re.fullmatch(r"spare|auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("should be auto, cpu, cuda, cuda:N, mps or spare")
    return name


def _weights_file(name: str | Path) -> str:
    """The very file, so that runs of one config start alike. A resumed run doesn't read it."""
    path = Path(name).expanduser().resolve()
    return str(newest_checkpoint(path) or path)


Device = Annotated[str, AfterValidator(_device)]
Devices = Annotated[
    tuple[Annotated[str, AfterValidator(_actors_device)], ...],
    Field(min_length=1),
    BeforeValidator(listed),
]
Threads = Annotated[Count, Field(le=1024)]
_MOST_ENVS = 2**20
Envs = Annotated[Count, Field(le=_MOST_ENVS)]


class RayConfig(Section):
    workers: Threads
    address: str | None
    gpus: Fraction
    shipment: Envs

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, settings: Any) -> Any:
        return merged(packaged_defaults("actors/ray")["ray"], settings)


class ActorsConfig(Section):
    threads: Threads
    envs_per_thread: Envs
    devices: Devices | None
    first_rank_threads: Threads | None
    threads_per_device: Threads | None
    copies_per_device: Threads
    precision: Literal["float32", "float16", "bfloat16"]
    max_batch: Envs | None
    sync_interval: Count
    ray: RayConfig | None
    stuck_after_s: Positive

    @property
    def all_threads(self) -> int:
        return self.threads * (self.ray.workers if self.ray else 1)

    @property
    def envs(self) -> int:
        return self.all_threads * self.envs_per_thread

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if self.envs > _MOST_ENVS:
            raise ValueError(
                f"actors.envs_per_thread: all threads would have {self.envs:,} envs, and the limit "
                f"is {_MOST_ENVS:,}. Lower it, or actors.threads."
            )
        return self


class LearnerConfig(Section):
    compiled: bool
    precision: Literal["float32", "bfloat16"]
    torch_compile: str | None
    threads: Threads | None


class EvalConfig(Section):
    interval: Count | None
    episodes: Count
    envs: Envs
    max_episode_steps: Count
    function: str | None


class LogConfig(Section):
    interval: Count


class VideoConfig(Section):
    enabled: bool
    interval_s: NotNegative


class VisdomConfig(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    enabled: bool
    host: str
    port: Annotated[Count, Field(le=65535)]
    env: str | None
    offline: bool
    logfile: str | None


class CheckpointConfig(Section):
    interval_s: Positive
    keep: Count | None
    keep_replay: bool | None


class Config(Section):
    env: EnvConfig
    model: ModelConfig
    agent: AgentConfig
    replay: ReplayConfig
    optim: OptimConfig

    seed: Whole
    init_from: Annotated[str | Path, AfterValidator(_weights_file)] | None
    device: Device
    max_steps: Count
    final_updates: Whole
    max_time_s: Positive | None
    stop_at_return: Number | None
    deterministic: bool
    inference: Literal["auto", "compiled", "torch"]
    dump_state_counts: Whole | None
    state_count_bonus: NotNegative
    actors: ActorsConfig
    learner: LearnerConfig
    eval: EvalConfig
    log: LogConfig
    video: VideoConfig
    visdom: VisdomConfig
    checkpoint: CheckpointConfig

    @model_validator(mode="after")
    def _lockstep_needs_a_ratio(self) -> Self:
        if self.deterministic and self.replay.samples_per_insert is None:
            raise ValueError(
                "replay.samples_per_insert: cannot be null with deterministic=true, where it "
                "decides whose turn it is. Give it a number."
            )
        return self

    @model_validator(mode="after")
    def _ray_is_free_and_far(self) -> Self:
        for key in ("deterministic", "dump_state_counts", "state_count_bonus"):
            if self.actors.ray and getattr(self, key):
                raise ValueError(
                    f"{key}: needs the actors in this process. Drop it, or actors=ray."
                )
        return self

    @property
    def keeps_replay(self) -> bool:
        """Once finished. A deterministic run needs it to continue as an unbroken one would."""
        keep = self.checkpoint.keep_replay
        return self.deterministic if keep is None else keep

    def with_changes(self, changes: Mapping[str, Any]) -> "Config":
        """A copy with these nested values laid over it."""
        return parse_config(merged(self.to_dict(), changes))

    def with_overrides(self, overrides: Sequence[str]) -> "Config":
        """A copy with keys set as on the command line. Groups cannot be chosen this way."""
        if wrong := [each for each in overrides if "=" not in each]:
            raise ConfigError(f"{wrong[0]}: should have the form key=value.")
        try:
            changes = OmegaConf.from_dotlist([each.lstrip("+") for each in overrides])
        except yaml.YAMLError as error:
            raise ConfigError(f"{' '.join(overrides)}: {one_line(error)}") from None
        return self.with_changes(_resolved(changes))

    def conflicts_with(self, earlier: "Config") -> list[str]:
        """What differs from an earlier attempt's config and would make it another experiment."""
        now, then = dict(flat_items(self.to_dict())), dict(flat_items(earlier.to_dict()))
        return [
            f"{key} was {then.get(key, 'not set')} and is now {now.get(key, 'not set')}"
            for key in now | then
            if now.get(key) != then.get(key) and not free_on_resume(key)
        ]


ConfigLike = Config | DictConfig | Mapping[str, Any]


def parse_config(source: ConfigLike) -> Config:
    """Validates what Hydra composed, or a nested dict. What is left out takes its default."""
    if isinstance(source, Config):
        return source
    defaults = {**packaged_defaults("config"), "replay": packaged_defaults("replay/prioritized")}
    given = _resolved(source) if isinstance(source, DictConfig) else source
    require_modest(given, "config")
    settings = merged(defaults, given)
    settings.pop("hydra", None)
    if "experiment" in settings:
        raise ConfigError("experiment: a preset's file must start with `# @package _global_`.")
    settings = merged(settings, _AGENT.parse(settings.get("agent", {})).implied_settings(settings))
    groups = {group.name: group.parse(settings.get(group.name, {})) for group in GROUPS}
    return Config.parse(settings | groups)


def free_on_resume(key: str) -> bool:
    return is_under(key, _FREE_ON_RESUME)


def _resolved(source: DictConfig) -> Any:
    try:
        if missing := sorted(k for k in OmegaConf.missing_keys(source) if k[:6] != "hydra."):
            raise ConfigError(f"{missing[0]}: is required. Set it, as in {missing[0]}=VALUE.")
        return OmegaConf.to_container(source, resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
