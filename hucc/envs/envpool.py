"""EnvPool's compiled envs."""

import warnings
from typing import Any

from hucc.core.errors import ConfigError
from hucc.envs.config import EnvPoolConfig
from hucc.envs.info import Reading
from hucc.envs.stepper import InfoOptions
from hucc.envs.vector import VectorEnv
from hucc.envs.vectorized import VectorStepper
from hucc_launch.interface import one_line, suggest, usable_cpus

_NO_LIMIT = 2**31 - 1


def pool_envs(config: EnvPoolConfig, size: int) -> VectorEnv:
    stepper = _Pool(config, size)
    settings = stepper.envs.config  # type: ignore[attr-defined]
    limit = settings["max_episode_steps"] if settings["max_episode_steps"] < _NO_LIMIT else None
    # EnvPool concatenates colour frames by channel, so the first axis may not index the frames.
    frames, shape = settings.get("stack_num", 1), stepper.spaces.observation.shape
    is_stack = frames > 1 and shape is not None and shape[:1] == (frames,)
    return stepper.as_vector_env(limit, ("obs",) if is_stack else ())


def _make(config: EnvPoolConfig, size: int, seed: int) -> Any:
    config.check()
    import envpool

    if config.id not in (known := envpool.list_all_envs()):
        raise ConfigError(f"env.id: EnvPool has no {config.id}. {suggest(config.id, known)}")
    threads = min(size, config.threads or usable_cpus())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            pool = envpool.make_gymnasium(
                config.id,
                num_envs=size,
                batch_size=size,
                num_threads=threads,
                seed=seed,
                **config.args,
            )
            _ = pool.single_observation_space, pool.single_action_space  # they warn on first use
    except (TypeError, ValueError, AssertionError) as error:
        raise ConfigError(f"env.args: {one_line(error)}") from error
    return pool


class _Pool(VectorStepper):
    def __init__(self, config: EnvPoolConfig, size: int) -> None:
        super().__init__(_make(config, size, 0), InfoOptions(config.info))
        self._config = config

    def reset(self, seed: int) -> Reading | None:
        """Creates a new pool, because EnvPool accepts a seed only at construction."""
        earlier, self.envs = self.envs, _make(self._config, self.envs.num_envs, self.seed_of(seed))
        earlier.close()
        return self._begin(*self.envs.reset())
