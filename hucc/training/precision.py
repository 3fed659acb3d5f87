"""Refuses, from a config alone, a precision that its actors could have on no machine."""

from hucc.config import Config
from hucc.config.groups import AGENT_GROUP
from hucc.core.errors import ConfigError
from hucc.models.config import D2rlConfig, MlpConfig

# These built-in agents act in torch if the kernels lack the precision.
_WITHOUT_KERNELS = ("efficientzero", "hsd3")


def check_actor_precision(config: Config) -> None:
    """Raises ConfigError if the actors would run in the compiled kernels, which have no float16.

    Whether those have bfloat16 depends on the CPU, so only the run itself can tell.
    """
    actors, agent, model = config.actors, config.agent.kind, config.model
    on_cpu = not actors.ray.gpus if actors.ray else set(actors.devices or ()) <= {"cpu"}
    is_mlp = type(model) in (MlpConfig, D2rlConfig) and not model.modules
    has_kernels = agent in AGENT_GROUP.built_in and agent not in _WITHOUT_KERNELS
    chooses_kernels = config.inference == "auto" and on_cpu and is_mlp and has_kernels
    if actors.precision == "float16" and (chooses_kernels or config.inference == "compiled"):
        raise ConfigError(
            "actors.precision: the compiled kernels have no float16. Set inference=torch to act "
            "in that precision, or set actors.precision=float32."
        )
