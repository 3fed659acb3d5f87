"""Envs and an agent whose every number can be predicted. `env.id=toys:NAME` names an env."""

import copy
import ctypes
import os
import signal
import subprocess
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Observes (episode's tag, step) and pays the step's number. An odd tag ends by termination
    and an even one by a time limit, after `length_of(tag)` steps."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    @staticmethod
    def length_of(tag):
        return 1 + tag % 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t = int(self.np_random.integers(1, 1000)), 0
        return np.array([self.tag, 0.0]), {}

    def step(self, action):
        self.t += 1
        over, odd = self.t == self.length_of(self.tag), self.tag % 2 == 1
        return np.array([self.tag, self.t], float), self.t, over and odd, over and not odd, {}


class Matching(gymnasium.Env):
    """One step: answer the cue, which is hidden among parts of every kind. Actions are 5, 6, 7,
    and one wrong action is illegal."""

    observation_space = spaces.Dict(
        {
            "action_mask": spaces.MultiBinary(3),
            "noise": spaces.Tuple(
                (spaces.Box(0, 255, (2, 2), np.uint8), spaces.MultiDiscrete([2, 3], start=[1, -1]))
            ),
            "task": spaces.Dict({"cue": spaces.Discrete(3, start=-1)}),
        }
    )
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.cue, mask = int(rng.integers(3)), np.ones(3, np.int8)
        mask[(self.cue + rng.integers(1, 3)) % 3] = 0
        noise = rng.integers(256, size=(2, 2), dtype=np.uint8), rng.integers([1, -1], [3, 2])
        self.seen = {"action_mask": mask, "noise": noise, "task": {"cue": self.cue - 1}}
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.seen["action_mask"][action - 5], "an illegal action"
        return copy.deepcopy(self.seen), float(action - 5 == self.cue), True, False, {}


class Faulty(Counting):
    """Goes wrong at its own step `at`."""

    def __init__(self, fault, at=20):
        self.fault, self.left = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left > 0:
            return observation, reward, *rest
        if self.fault == "raise":
            raise ValueError("the gearbox fell off")
        if self.fault == "interrupt":  # as when Ctrl-C also ends a simulator's process
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
            raise BrokenPipeError
        if self.fault == "seize":  # hangs with the GIL, beside a process of its own
            subprocess.Popen(["sleep", "1000"])
            ctypes.PyDLL(None).sleep(1000)
        if self.fault == "sleep":
            time.sleep(1000)
        while self.fault == "spin":
            pass
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "shape":
            return observation[:1], reward, *rest
        return observation, {"nan": np.nan, "huge": 1e38}[self.fault], *rest


class Secretive(gymnasium.Env):
    """One step, which pays for repeating a bit that is shown under `key`."""

    action_space = spaces.Discrete(2)

    def __init__(self, key):
        self.key = key
        self.observation_space = spaces.Dict({key: spaces.Discrete(2), "noise": spaces.Box(0, 1)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {self.key: self.np_random.integers(2), "noise": self.np_random.random(1)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen[self.key]), True, False, {}


class Spot(gymnasium.Env):
    """One step: name the half of a picture that has a bright spot, or the other if told to."""

    observation_space = spaces.Dict(
        {"picture": spaces.Box(0, 255, (12, 12, 3), np.uint8), "other": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        y, x, other = self.np_random.integers([12, 12, 2])
        self.seen = {"picture": np.zeros((12, 12, 3), np.uint8), "other": other}
        self.seen["picture"][y, x], self.answer = 255, (x >= 6) ^ other
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.answer), True, False, {}


class Pointing(gymnasium.Env):
    """One step: give the place of a bright column. Ignoring the picture scores -0.57 at best."""

    observation_space = spaces.Box(0, 255, (1, 8, 8), np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picture = self.np_random.integers(64, size=(1, 8, 8), dtype=np.uint8)
        self.column = self.np_random.integers(8)
        self.picture[..., self.column] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, -abs(float(action[0]) - (self.column / 3.5 - 1)), True, False, {}


class Aiming(gymnasium.Env):
    """One step, with a matrix of actions whose bounds are lopsided, infinite and equal."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(
        np.array([[10, -np.inf], [-0.01, 3]], np.float32),
        np.array([[30, np.inf], [0, 3]], np.float32),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action)
        unit = [(action[0, 0] - 20) / 10, action[0, 1], (action[1, 0] + 0.005) / 0.005]
        return self.cue, -np.abs(unit - self.cue * [0.5, -0.5, 0.5]).mean(), True, False, {}


def counting_vector(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Counting] * num_envs, autoreset_mode=mode)


class Pictures(gymnasium.Env):
    """Random pictures that are large enough for Atari's networks, with a reward for action 1."""

    observation_space, action_space = spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._picture(), {}

    def step(self, action):
        return self._picture(), float(action), bool(self.np_random.random() < 0.1), False, {}

    def _picture(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


class Heavy(Pictures):
    """Holds 100 MB."""

    def __init__(self):
        self.memory = np.ones(100_000_000, np.uint8)

    def close(self):
        self.memory = None


for env in (Counting, Matching, Faulty, Secretive, Spot, Pointing, Aiming, Pictures, Heavy):
    gymnasium.register(f"{env.__name__}-v0", env)
gymnasium.register("CountingVector-v0", vector_entry_point=counting_vector)
