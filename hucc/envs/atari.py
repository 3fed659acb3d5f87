"""Atari games, on ale-py's vector env."""

import math
import re
from typing import Any

import gymnasium
import numpy as np

from hucc.core.errors import ConfigError
from hucc.core.extras import require_extra
from hucc.envs.config import AtariConfig
from hucc.envs.info import Reading
from hucc.envs.stepper import StepOptions
from hucc.envs.vector import VectorEnv
from hucc.envs.vectorized import VectorStepper
from hucc_launch.common.errors import suggest
from hucc_launch.common.machine import usable_cpus

# hucc handles life loss and reward clipping itself, because ale-py's episodic_life starts a new
# game, and its reward_clipping hides the true score.
_FIXED = {"autoreset_mode": "SameStep", "reward_clipping": False, "episodic_life": False}
_RESERVED_ARGS = {
    *_FIXED,
    "life_loss_info",
    "repeat_action_probability",
    "num_threads",
    "batch_size",
}
_COUNTS = {"stack_num", "frameskip", "img_height", "img_width", "max_num_frames_per_episode"}
_LENGTHS = {"max_num_frames_per_episode": 108_000, "frameskip": 4}  # ale-py's defaults
_SCREEN = {"grayscale": False, "img_height": 210, "img_width": 160}


def atari_envs(config: AtariConfig, size: int, for_video: bool = False) -> VectorEnv:
    stepper = _AtariForVideo(config) if for_video else _Atari(config, size)
    shape = stepper.spaces.observation.shape
    settings = _LENGTHS | config.args
    limit = math.ceil(settings["max_num_frames_per_episode"] / settings["frameskip"])
    return stepper.as_vector_env(limit, ("obs",) if shape and shape[0] > 1 else ())


def rom_name(game: str) -> str:
    """Returns the ROM id of a game that is written as ms_pacman, MsPacman or ALE/MsPacman-v5."""
    require_extra("ale_py", "atari")
    from ale_py import ALEInterface, roms

    known: dict[str, str] = {name.replace("_", ""): name for name in roms.get_all_rom_ids()}
    if name := known.get(re.sub(r"^ale/|-v5$|_", "", game.lower())):
        if not ALEInterface.isSupportedROM(roms.get_rom_path(name)):  # loading it would exit Python
            raise ConfigError(f"env.id: {game} is for two players only. Choose another game.")
        return name
    raise ConfigError(f"env.id: there is no game {game}. {suggest(game.lower(), known.values())}")


def _emulators(config: AtariConfig, size: int, **more: Any) -> Any:
    game = rom_name(config.id)
    from ale_py.vector_env import AtariVectorEnv

    if taken := sorted(config.args.keys() & _RESERVED_ARGS):
        raise ConfigError(
            f"env.args.{taken[0]}: hucc sets it. Use env.life_loss, env.clip_rewards, "
            "env.sticky_actions or env.threads instead."
        )
    for key in config.args.keys() & _COUNTS:
        if not (isinstance(config.args[key], int) and config.args[key] > 0):
            raise ConfigError(f"env.args.{key}: should be a whole number of at least 1.")
    try:
        emulators = AtariVectorEnv(
            game,
            size,
            num_threads=min(size, config.threads or usable_cpus()),
            repeat_action_probability=config.sticky_actions,
            **(_FIXED | config.args | more),
        )
    except TypeError as error:
        raise ConfigError(f"env.args: {str(error).splitlines()[0]}") from error
    # ale-py declares its mode in the metadata of the base class, where every env would inherit it.
    emulators.metadata = dict(emulators.metadata)
    gymnasium.vector.VectorEnv.metadata.pop("autoreset_mode", None)
    return emulators


class ArcadeStepper(VectorStepper):
    """Can clip rewards and end episodes at a lost life, for the learner only."""

    life_loss = clip_rewards = False

    def step(self) -> Reading | None:
        lives: Any = self.info.get("lives")
        reading = super().step()
        outcome = self.buffers.outcome
        if self.life_loss:
            outcome["life_lost"][:] = (self.info["lives"] < lives) & ~self._ended & ~outcome["idle"]
        if self.clip_rewards:
            outcome["shaping"][:] = np.sign(outcome["reward"]) - outcome["reward"]
        return reading


class _Atari(ArcadeStepper):
    def __init__(self, config: AtariConfig, size: int) -> None:
        super().__init__(_emulators(config, size), StepOptions(config.info))
        self.life_loss, self.clip_rewards = config.life_loss, config.clip_rewards


class _AtariForVideo(_Atari):
    """Repeats each action in a second emulator, which renders at full size and in colour."""

    def __init__(self, config: AtariConfig) -> None:
        super().__init__(config, 1)
        self._renderer = _emulators(config, 1, **_SCREEN)

    def reset(self, seed: int) -> None:
        self._screens = self._renderer.reset(seed=self.seed_of(seed))[0]
        super().reset(seed)

    def step(self) -> Reading | None:
        self._screens = self._renderer.step(self.buffers.action)[0]
        return super().step()

    def render(self) -> Any:
        return self._screens[0, -1]
