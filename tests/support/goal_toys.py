"""Goal envs whose every number can be predicted. `env.id=goal_toys:NAME` names an env."""

import gymnasium
import numpy as np
from gymnasium import spaces


def goal_spaces(observation, goal):
    return spaces.Dict({"observation": observation, "achieved_goal": goal, "desired_goal": goal})


class Walk(gymnasium.Env):
    """Walks along a line by steps of 0 or 0.1, and pays 5 within 0.05 of the goal, less an effort.

    It observes (episode's tag, step). All else follows from the tag: see the functions below.
    """

    observation_space = goal_spaces(
        spaces.Box(0, 2000, (2,), np.float64), spaces.Box(0, 2000, (1,), np.float64)
    )

    def __init__(self, ends_at_goal=False, is_discrete=True):
        self.ends_at_goal = ends_at_goal
        self.action_space = spaces.Discrete(2) if is_discrete else spaces.Box(-1, 1, (1,))

    @staticmethod
    def place(tag, t):
        return tag + 0.1 * (t // 2)

    @staticmethod
    def goal(tag):
        return tag + 0.1 * (1 + tag % 5)

    @staticmethod
    def length(tag):
        """An odd tag's episode then terminates with a fall, and an even one's is cut short."""
        return 1 + tag % 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t, self.effort = int(self.np_random.integers(1, 1000)), 0, np.zeros(1)
        return self.observe(), {}

    def observe(self):
        return {
            "observation": np.array([self.tag, self.t], float),
            "achieved_goal": np.array([self.place(self.tag, self.t)]),
            "desired_goal": np.array([self.goal(self.tag)]),
        }

    def step(self, action):
        self.t += 1
        self.effort[:] = self.t / 8  # an array that every info shares
        seen, over, odd = self.observe(), self.t == self.length(self.tag), self.tag % 2 == 1
        goals = seen["achieved_goal"], seen["desired_goal"]
        info = {"effort": self.effort, "is_success": self.is_near(*goals)}
        terminated = (self.ends_at_goal and info["is_success"]) or (over and odd)
        return seen, self.compute_reward(*goals, info), terminated, over and not odd, info

    def is_near(self, achieved, desired):
        return abs(achieved - desired).item() < 0.05

    def compute_reward(self, achieved, desired, info):
        return 5 * self.is_near(achieved, desired) - info["effort"].item()


class DeclaredWalk(Walk):
    def compute_terminated(self, achieved, desired, info):
        return self.ends_at_goal and self.is_near(achieved, desired)


class DenseWalk(Walk):
    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).item()

    def goal(self, tag):
        return super().goal(tag) + 0.02


class ReadsSuccess(Walk):
    def compute_reward(self, achieved, desired, info):
        return float(info.get("is_success"))


class ReadsOwnGoal(Walk):
    def compute_reward(self, achieved, desired, info):
        return 0.0


class ReadsOwnState(Walk):
    """The method needs the episode under way."""

    def compute_reward(self, achieved, desired, info):
        return 5 * self.is_near(achieved, desired) - self.t


class LateBonus(Walk):
    steps = 0

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.steps += 1
        return seen, reward + (self.steps > 200), *rest


class NoMethod(gymnasium.Env):
    observation_space, action_space = Walk.observation_space, spaces.Discrete(2)


class ScaledGoals(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return {key: value / 2 for key, value in observation.items()}


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward + 1, *rest


class Bits(gymnasium.Env):
    """The bit flipping of the hindsight paper. It ends on success, and does not say so."""

    def __init__(self, bits):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        self.observation_space = goal_spaces(*[spaces.MultiBinary(bits)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.state, self.goal), self.t = self.np_random.integers(2, size=(2, self.bits)), 0
        return self.observe(), {}

    def observe(self):
        state, goal = self.state.astype(np.int8), self.goal.astype(np.int8)
        return {"observation": state, "achieved_goal": state, "desired_goal": goal}

    def step(self, action):
        self.state[action] ^= 1
        self.t += 1
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, reward == 0, self.t == self.bits, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -float((achieved != desired).any())


for env in (Walk, *Walk.__subclasses__(), NoMethod, Bits):
    gymnasium.register(f"{env.__name__}-v0", env)
