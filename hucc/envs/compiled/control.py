"""The spaces and rendering of the compiled control tasks."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image, ImageDraw

from hucc import _native
from hucc.core.spaces import GOAL_KEY, Array, Spaces, unbounded
from hucc.envs.vector import VectorEnv

Rectangle = Sequence[float]


def cartpole(size: int, max_episode_steps: int) -> VectorEnv:
    high = np.array([4.8, np.inf, np.radians(24), np.inf], np.float32)
    spaces = Spaces(Box(-high, high), Discrete(2))
    native = _native.CartPole(size, max_episode_steps)
    observations = native.observation()["obs"]
    return VectorEnv(
        native,
        spaces,
        draw=lambda: _draw_cartpole(observations[0]),
        max_episode_steps=max_episode_steps,
    )


def pendulum(size: int, max_episode_steps: int) -> VectorEnv:
    high = np.array([1, 1, 8], np.float32)
    spaces = Spaces(Box(-high, high), Box(-2, 2, (1,)))
    native = _native.Pendulum(size, max_episode_steps)
    observations = native.observation()["obs"]
    return VectorEnv(
        native,
        spaces,
        draw=lambda: _draw_pendulum(observations[0]),
        max_episode_steps=max_episode_steps,
    )


def point_mass(
    size: int, max_episode_steps: int, walls: Sequence[Rectangle], target: Rectangle | None
) -> VectorEnv:
    parts = [
        ("observation", Box(-1, 1, (2,))),
        ("position", unbounded(2)),
        (GOAL_KEY, unbounded(2)),
    ]
    spaces = Spaces(Dict(list(parts)), Box(-1, 1, (2,)))
    native = _native.PointMass(size, max_episode_steps, walls, target)
    positions = native.observation()["obs.position"]
    return VectorEnv(
        native,
        spaces,
        draw=lambda: _draw_point_mass(positions[0], walls, target),
        max_episode_steps=max_episode_steps,
    )


def catch(size: int, rows: int, columns: int) -> VectorEnv:
    native = _native.Catch(size, rows, columns)
    boards = native.observation()["obs"]
    spaces = Spaces(Box(0, 1, (rows, columns)), Discrete(3))
    return VectorEnv(
        native, spaces, draw=lambda: _draw_board(boards[0]), max_episode_steps=rows - 1
    )


def _draw_board(board: Array) -> Array:
    cell = max(1, 360 // max(board.shape))
    colours = np.array([[255, 255, 255], [238, 119, 51]], np.uint8)
    return colours.take(board.astype(int), 0).repeat(cell, 0).repeat(cell, 1)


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


def _draw_pendulum(observation: Array) -> Array:
    cos, sin, _ = observation.tolist()
    image = Image.new("RGB", (360, 360), "white")
    pen = ImageDraw.Draw(image)
    pen.line([(180, 180), (180 - 150 * sin, 180 - 150 * cos)], "#ee7733", 14)
    pen.ellipse([170, 170, 190, 190], "#4477aa")
    return np.asarray(image)


def _draw_point_mass(
    position: Array, walls: Sequence[Rectangle], target: Rectangle | None
) -> Array:
    shapes = [*((wall, "#777") for wall in walls), *([(target, "#66bb77")] if target else [])]
    scale = 175 / max([3, *(abs(edge) for shape, _ in shapes for edge in shape)])
    shapes.append(([*position - 0.12, *position + 0.12], "#ee7733"))
    image = Image.new("RGB", (360, 360), "white")
    for (left, bottom, right, top), colour in shapes:
        corners = [180 + scale * edge for edge in (left, -top, right, -bottom)]
        ImageDraw.Draw(image).rectangle(corners, colour)
    return np.asarray(image)
