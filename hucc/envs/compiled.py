"""The compiled envs, with their spaces."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from hucc import _native
from hucc.envs.vector import VectorEnv
from hucc.spaces import Array, Spaces


def cartpole(size: int, max_episode_steps: int) -> VectorEnv:
    high = np.array([4.8, np.inf, np.radians(24), np.inf], np.float32)
    spaces = Spaces(Box(-high, high), Discrete(2))
    native = _native.CartPole(size, max_episode_steps)
    observations = native.observation()["obs"]
    return VectorEnv(native, spaces, draw=lambda: _draw_cartpole(observations[0]))


def _draw_cartpole(observation: Array) -> Array:
    width, rail, pixels_per_metre = 720, 230, 130
    x, _, angle, _ = observation.tolist()
    x = width / 2 + x * pixels_per_metre
    tip = x + pixels_per_metre * math.sin(angle), rail - pixels_per_metre * math.cos(angle)
    image = Image.new("RGB", (width, 320), "white")
    pen = ImageDraw.Draw(image)
    pen.line([(0, rail + 10), (width, rail + 10)], "#999", 2)
    pen.rectangle([x - 30, rail - 8, x + 30, rail + 24], "#4477aa")
    pen.line([(x, rail), tip], "#ee7733", 10)
    return np.asarray(image)
