"""EnvPool's compiled envs."""

import warnings
from typing import Any

from hucc.core.errors import ConfigError
from hucc.envs.atari import ArcadeStepper
from hucc.envs.config import EnvPoolConfig
from hucc.envs.stepper import StepOptions
from hucc.envs.vector import VectorEnv
from hucc_launch.common.errors import one_line, suggest
from hucc_launch.common.machine import usable_cpus

_NO_LIMIT = 2**31 - 1
_MASK_KEY = "legal_action_mask"  # in the info
# hucc applies these itself, because EnvPool would hide the true score and the whole game.
_LIFE_LOSS, _CLIP = "episodic_life", "reward_clip"


def pool_envs(config: EnvPoolConfig, size: int) -> VectorEnv:
    stepper = _Pool(config, size)
    settings = stepper.envs.config  # type: ignore[attr-defined]
    limit = settings["max_episode_steps"] if settings["max_episode_steps"] < _NO_LIMIT else None
    # EnvPool concatenates colour frames by channel, so the first axis may not index the frames.
    frames, shape = settings.get("stack_num", 1), stepper.spaces.observation.shape
    is_stack = frames > 1 and shape is not None and shape[:1] == (frames,)
    envs = stepper.as_vector_env(limit, ("obs",) if is_stack else ())
    envs.unwraps_scores = stepper.life_loss or stepper.clip_rewards
    return envs


def _make(config: EnvPoolConfig, size: int, seed: int) -> Any:
    config.check()
    import envpool

    if config.id not in (known := envpool.list_all_envs()):
        raise ConfigError(f"env.id: EnvPool has no {config.id}. {suggest(config.id, known)}")
    arguments = config.args | {key: False for key in (_LIFE_LOSS, _CLIP) if config.args.get(key)}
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
                **arguments,
            )
            _ = pool.single_observation_space, pool.single_action_space  # they warn on first use
    except (TypeError, ValueError, AssertionError) as error:
        raise ConfigError(f"env.args: {one_line(error)}") from error
    return pool


class _Pool(ArcadeStepper):
    def __init__(self, config: EnvPoolConfig, size: int) -> None:
        pool, obeys_mask = _make(config, size, 0), config.mask_from_info
        has_mask = f"info:{_MASK_KEY}" in (outputs := pool.spec.state_array_spec)
        super().__init__(
            pool, StepOptions(config.info, has_mask if obeys_mask is None else obeys_mask)
        )
        if has_mask:
            self._mask_method = lambda: self.info[_MASK_KEY]
        self._config = config
        self.life_loss = bool(config.args.get(_LIFE_LOSS))
        self.clip_rewards = bool(config.args.get(_CLIP))
        if self.life_loss and "info:lives" not in outputs:
            raise ConfigError(
                f"env.args.{_LIFE_LOSS}: {config.id} does not report its lives, so the scores "
                "would be those of single lives. Remove it."
            )

    def reset(self, seed: int) -> None:
        """Creates a new pool, because EnvPool accepts a seed only at construction."""
        earlier, self.envs = self.envs, _make(self._config, self.envs.num_envs, self.seed_of(seed))
        earlier.close()
        self._begin(*self.envs.reset())
