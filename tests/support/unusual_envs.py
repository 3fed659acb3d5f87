"""Envs in the forms that people write. `env.id=unusual_envs:NAME-v0` names one."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def env_of(name, **settings):
    return {"kind": "gym", "id": f"unusual_envs:{name}-v0", **settings}


def random_array_space(rng, kinds):
    shape = tuple(rng.integers(1, 3, rng.integers(1, 3)).tolist())
    low = rng.integers(-3, 3, shape)
    return {
        "float": lambda: Box(low / 10, low / 10 + 0.7, dtype=np.float64),
        "open": lambda: Box(-np.inf, np.inf, shape[:-1]),
        "wide": lambda: Box(0, 1000, shape, np.int32),
        "int": lambda: Box(low[:1], low[:1] + 1, dtype=np.int16),
        "discrete": lambda: Discrete(rng.integers(1, 4), start=rng.integers(-2, 3)),
        "multi": lambda: MultiDiscrete(rng.integers(1, 4, 2), np.int32, start=[-1, 4]),
        "binary": lambda: MultiBinary(shape[:1]),
    }[rng.choice(kinds)]()


def random_space(rng, kinds, depth=2):
    if not depth or rng.random() < 0.25:
        return random_array_space(rng, kinds)
    parts = [random_space(rng, kinds, depth - 1) for _ in range(rng.integers(1, 3))]
    return Tuple(parts) if rng.random() < 0.5 else Dict(list(zip("zé", parts, strict=False)))


ALL_KINDS = "float open wide int discrete multi binary"


class Nested(gymnasium.Env):
    """Has random spaces, and fails on an action that is not in its own."""

    def __init__(self, number, kinds):
        rng = np.random.default_rng(number)
        self.observation_space = random_space(rng, ALL_KINDS.split())
        self.action_space = random_space(rng, kinds.split())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), (action, self.action_space)
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.2, False, {}


class Controls(gymnasium.Env):
    """One step, which pays 1 for each part of the action that suits the cue.

    One wrong gear is illegal. `mask` says how the env tells which.
    """

    def __init__(self, steers=False, mask="info"):
        parts = [("gear", Discrete(3, start=1)), ("lights", MultiBinary(2))]
        self.action_space = Dict([*parts, *[("wheel", Box(10, 20, (1,)))] * steers])
        self.observation_space, self.form = Box(0, 1, (2,)), mask
        if mask == "observation":
            masks = Dict(gear=Box(0, 1, (1, 3)))
            self.observation_space = Dict(cue=self.observation_space, action_mask=masks)
        if mask == "method":
            self.action_masks = lambda: [*map(bool, self.legal), True, True, True, True]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.legal = int(self.np_random.integers(2)), np.ones(3, np.float32)
        self.legal[(self.cue + self.np_random.integers(1, 3)) % 3] = 0
        self.seen = np.eye(2, dtype=np.float32)[self.cue]
        if self.form == "observation":
            self.seen = {"cue": self.seen, "action_mask": {"gear": self.legal[None]}}
        return self.seen, {"action_mask": {"gear": self.legal}} if self.form == "info" else {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.legal[action["gear"] - 1], "an illegal action"
        reward = (action["gear"] == 1 + self.cue) + float(action["lights"][1] != self.cue)
        reward += 1 - abs(action["wheel"][0] - 12 - 6 * self.cue) / 5 if "wheel" in action else 1
        return self.seen, reward, True, False, {}


class Reporting(gymnasium.Env):
    """Episodes last three steps. Every fourth one succeeds, and only that one says so."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self):
        self.episodes, self.info = 0, {}

    def reset(self, *, seed=None, options=None):
        self.episodes, self.t = 1 if seed is not None else self.episodes + 1, 0
        self.info.clear()
        self.info["height"] = 100  # belongs to no step
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.t += 1
        height = [1, 7, 2][self.t - 1]
        self.info.update(height=height, cost=np.array([0.5]), parts={"x": height}, label="text")
        if self.t == 3 and self.episodes % 4 == 0:
            self.info["is_success"] = np.True_
        return np.full(1, self.t, np.float32), 0.0, self.t == 3, False, self.info


class Loose(gymnasium.Env):
    """Pays 2 at each of two steps, in the types that `form` names."""

    observation_space = Dict(
        mission=spaces.Text(5), pair=Tuple((spaces.Sequence(Discrete(2)), Discrete(3)))
    )
    action_space = Discrete(2)

    def __init__(self, form):
        self.form = form

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self._seen() if self.form == "old reset" else (self._seen(), None)

    def step(self, action):
        import torch  # here, so that workers start quickly

        self.t += 1
        if self.form == "old step":
            return self._seen(), 2, False, {}
        convert = {
            "list": lambda x: [x],
            "array": lambda x: np.array([[x]], np.float16),
            "tensor": lambda x: torch.tensor([float(x)], requires_grad=True),
            "two": lambda x: np.array([x, x]),
        }[self.form]
        return self._seen(), convert(2), convert(False), convert(self.t == 2), None

    def _seen(self):
        return {"mission": "go", "pair": ((1, 0), self.t)}


class Shapes(gymnasium.Env):
    """Has any Box of observations and any MultiDiscrete of actions."""

    def __init__(self, shape, sizes=(2,)):
        self.observation_space, self.action_space = Box(0, 1, shape, bool), MultiDiscrete(sizes)
        if len(sizes) == 1:
            self.action_space = Discrete(sizes[0])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


class Corridor(gymnasium.Env):
    """Pays 5 at each of four steps. At step t only the action t % 3 is legal, and none at the end.

    `mask` says where the mask is, and `stuck_at` is a step that allows nothing.
    """

    action_space = Discrete(3)

    def __init__(self, mask=None, stuck_at=None, strict=True):
        self.form, self.stuck_at, self.strict = mask, stuck_at, strict and mask
        self.observation_space = Box(0, 4, (1,))
        if mask == "observation":
            self.observation_space = Dict(t=self.observation_space, action_mask=MultiBinary(3))
        if mask == "method":
            self.action_masks = self._legal

    def reset(self, *, seed=None, options=None):
        self.t = 0
        seen, info = self._seen()
        return seen, {} if self.form == "late" else info

    def step(self, action):
        assert not self.strict or self._legal()[action], "the env got an illegal action"
        self.t += 1
        seen, info = self._seen()
        return seen, 5.0, self.t == 4, False, info

    def _legal(self):
        return np.int8((np.arange(3) == self.t % 3) & (self.t not in (4, self.stuck_at)))

    def _seen(self):
        seen, mask = np.full(1, self.t, np.float32), {"action_mask": self._legal()}
        if self.form == "observation":
            return {"t": seen, **mask}, {}
        return seen, mask if self.form in ("info", "late") else {}


class EndsEarly(gymnasium.Wrapper):
    """Ends a Corridor's episode after two of its four steps."""

    def step(self, action):
        seen, reward, _, *rest = self.env.step(action)
        return seen, reward, self.unwrapped.t == 2, *rest


def without_autoreset_mode(num_envs, mode="NextStep"):
    envs = gymnasium.vector.SyncVectorEnv([Corridor] * num_envs, autoreset_mode=mode)
    envs.metadata = {}
    return envs


def batched(env):
    def make(num_envs, mode, **arguments):
        makers = [lambda: env(**arguments)] * num_envs
        return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)

    return make


for env in (Nested, Controls, Reporting, Loose, Shapes, Corridor):
    gymnasium.register(f"{env.__name__}-v0", env, vector_entry_point=batched(env))
gymnasium.register("Silent-v0", vector_entry_point=without_autoreset_mode)
