"""An env and agents for the tests of datasets."""

import gymnasium
import numpy as np
from gymnasium import spaces

import hucc
from hucc.agents.apex import ApexLearner


def cartpole_dataset(folder):
    """Made-up episodes with CartPole's spaces, in the fewest arrays that a dataset needs."""
    rng, path = np.random.default_rng(0), folder / "cartpole.npz"
    steps = {
        "obs": rng.random((100, 4)),
        "action": rng.integers(2, size=100),
        "reward": [1.0] * 100,
    }
    ends = {"length": [10] * 10, "terminated": [True] * 10, "final.obs": rng.random((10, 4))}
    np.savez(path, format=2, **steps, **{f"episode.{name}": rows for name, rows in ends.items()})
    return path


class Echo(gymnasium.Env):
    """Has one step, which reaches a time limit and shows the action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, space):
        self.action_space = {
            "nested": spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.Discrete(4, start=2)),
            "box": spaces.Box(np.float32([-3, 1]), np.float32([5, 2])),
            "integers": spaces.Box(-500, 500, (2,), np.int64),
        }[space]

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        values = list(action.values()) if isinstance(action, dict) else action
        return np.float32(values), 0, False, True, {}


gymnasium.register("Echo-v0", Echo)


class Watching(ApexLearner):
    capturable = True

    def update(self, data, weights):
        metrics, priorities = super().update(data, weights)
        # In the env Counting, a step's reward is linear in its observation's number.
        reward, (now, later) = data["reward"], data["obs"][:, :, 1]
        rise = (later - now).max()
        mismatch = (now - now[0] - rise * (reward.abs() - reward[0].abs())).abs().max()
        own = {"negative": (reward < 0).float(), "mismatch": mismatch}
        return hucc.Update({**metrics, **own}, priorities)


class Fading(ApexLearner):
    capturable = True
    left = hucc.Schedule(values=[100, 0])

    def update(self, data, weights):
        self.log_metric("left", self.left.now())
        return super().update(data, weights)


class Idle(hucc.Learner):
    def update(self, data, weights):
        return hucc.Update({})


class OfSequences(hucc.Agent):
    def model_spaces(self):
        return {"q": self.spaces}

    def writer(self):
        return hucc.Sequences(4, 0.9)

    def learner(self, model, optimizers):
        return Idle()

    def greedy(self, model, observation, state):
        return hucc.Decision(model["q"](observation).argmax(1))


class WithExtras(OfSequences):
    def extra_fields(self):
        return {"doubt": hucc.Field((), "float32")}


class SequencesConfig(hucc.AgentConfig):
    def build(self, spaces):
        return OfSequences(spaces)


class ExtrasConfig(hucc.AgentConfig):
    def build(self, spaces):
        return WithExtras(spaces)
