from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from hucc.agents.base import Objective
from hucc.agents.protocols import RunSettings
from hucc.agents.sac.agent import Sac
from hucc.agents.skills.task import ATTEMPT_KEY, GROUPS_KEY, IN_PROGRESS, REACHED
from hucc.core.seeding import derive_seed
from hucc.core.spaces import Array
from hucc.envs.vector import VectorEnv


def attempt_goals(
    policy: Callable[[Any], Array], envs: VectorEnv, config: RunSettings
) -> dict[str, float]:
    """Evaluates the skill policy on goals from all subsets. Each goal counts as one episode.

    The goals are divided among the envs in advance, and each env attempts its goals in sequence.
    """
    episodes = config.eval.episodes
    left = np.bincount(np.arange(episodes) % len(envs), minlength=len(envs))
    observation = envs.reset(derive_seed(config.seed, "eval", 0))
    outcomes: dict[str, list[bool]] = defaultdict(list)
    total, steps = 0.0, 0
    while (counted := left > 0).any():
        groups = observation[GROUPS_KEY]
        observation, reward, terminated, truncated, final = envs.step(policy(observation))
        attempt = np.where(terminated | truncated, final[ATTEMPT_KEY], observation[ATTEMPT_KEY])
        total, steps = total + reward[counted].sum(), steps + counted.sum()
        for env in np.flatnonzero(counted & ((attempt != IN_PROGRESS) | truncated)):
            for name in ("goal_rate", f"goal_rate_{groups[env]}"):
                outcomes[name].append(attempt[env] == REACHED)
            outcomes["fall_rate"].append(terminated[env])
            left[env] -= 1
    means = {name: np.mean(found) for name, found in sorted(outcomes.items())}
    means |= {"return": np.divide(total, episodes), "episode_length": np.divide(steps, episodes)}
    return {f"eval/{name}": float(value) for name, value in means.items()}


class Skills(Sac):
    objective = Objective("eval/goal_rate")
    evaluate = staticmethod(attempt_goals)
