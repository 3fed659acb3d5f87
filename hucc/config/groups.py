"""The config groups that have options, and their built-in options by name."""

from typing import Any

from hucc.agents.apex.config import ApexConfig
from hucc.agents.config import AgentConfig
from hucc.agents.dqn.config import DqnConfig
from hucc.agents.efficientzero.config import EfficientZeroConfig
from hucc.agents.hsd3.config import Hsd3Config
from hucc.agents.ppo.config import PpoConfig
from hucc.agents.r2d2.config import R2d2Config
from hucc.agents.rebel.config import RebelConfig
from hucc.agents.sac.config import SacConfig
from hucc.agents.skills.config import SkillsConfig
from hucc.agents.td3.config import Td3Config
from hucc.core.schema import (
    Group,
)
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
from hucc.models.config import (
    BatchNormMlpConfig,
    CnnConfig,
    D2rlConfig,
    MlpConfig,
    ModelConfig,
    ResnetConfig,
)
from hucc.models.named import NamedModelConfig, NamedOptimConfig
from hucc.models.optim import AdamConfig, AdamwConfig, OptimConfig, RmspropConfig, SgdConfig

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
    "ppo": PpoConfig,
    "dqn": DqnConfig,
    "td3": Td3Config,
    "xqc": SacConfig,
}
AGENT_GROUP = Group("agent", AgentConfig, AGENTS)
GROUPS: tuple[Group[Any], ...] = (
    Group("env", EnvConfig, _ENVS),
    Group(
        "model",
        ModelConfig,
        {
            "mlp": MlpConfig,
            "d2rl": D2rlConfig,
            "cnn": CnnConfig,
            "resnet": ResnetConfig,
            "batch_norm_mlp": BatchNormMlpConfig,
        },
        NamedModelConfig,
    ),
    AGENT_GROUP,
    Group(
        "optim",
        OptimConfig,
        {"adam": AdamConfig, "adamw": AdamwConfig, "rmsprop": RmspropConfig, "sgd": SgdConfig},
        NamedOptimConfig,
    ),
)
