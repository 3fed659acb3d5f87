from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hucc.agents.base import Objective
from hucc.agents.sac.agent import Sac
from hucc.agents.skills.task import ATTEMPT_KEY, REACHED, UNDER_WAY
from hucc.envs.vector import VectorEnv
from hucc.seeding import derive_seed
from hucc.spaces import Array

if TYPE_CHECKING:
    from hucc.config import Config


def attempt_goals(
    policy: Callable[[Any], Array], envs: VectorEnv, config: "Config"
) -> dict[str, float]:
    """An episode here is one goal, from any subset. Each env attempts a fixed share in a row."""
    episodes = config.eval.episodes
    left = np.bincount(np.arange(episodes) % len(envs), minlength=len(envs))
    observation = envs.reset(derive_seed(config.seed, "eval", 0))
    reached, fell, total, steps = 0, 0, 0.0, 0
    while (counted := left > 0).any():
        observation, reward, terminated, truncated, final = envs.step(policy(observation))
        attempt = np.where(terminated | truncated, final[ATTEMPT_KEY], observation[ATTEMPT_KEY])
        reached += (counted & (attempt == REACHED)).sum()
        fell += (counted & terminated).sum()
        total, steps = total + reward[counted].sum(), steps + counted.sum()
        left -= (attempt != UNDER_WAY) | truncated
    sums = {"goal_rate": reached, "fall_rate": fell, "return": total, "episode_length": steps}
    return {f"eval/{name}": float(value) / episodes for name, value in sums.items()}


class Skills(Sac):
    objective = Objective("eval/goal_rate")
    evaluate = staticmethod(attempt_goals)
