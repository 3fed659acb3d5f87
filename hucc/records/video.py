"""Evaluation episodes on film, each frame marked with its step and reward."""

import io
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

from hucc.agents.base import Agent
from hucc.config import Config
from hucc.devices import prepare_thread
from hucc.envs.wrappers.chain import Wrapping
from hucc.errors import HuccError
from hucc.models.copying import frozen_copy
from hucc.policy import Policy
from hucc.seeding import derive_seed
from hucc_launch.errors import one_line
from hucc_launch.files import atomic_file

log = logging.getLogger(__name__)

_MOST_FRAMES, _WIDTH, _CAPTION, _FRAME_MS = 200, 360, 20, 40
_LAST_VIDEO_S = 60


def film_episode(policy: Policy, config: Config, wrapping: Wrapping) -> list[Image.Image]:
    """The evaluation's first episode. A long one keeps every second frame, or fourth, and so on."""
    frames: list[Image.Image] = []
    with closing(config.env.for_evaluation().build_for_video()) as bare:
        envs = wrapping.wrap(bare, training=False)
        observation = envs.reset(derive_seed(config.seed, "eval", 0))
        policy.reset()
        total, reward, stride = 0.0, 0.0, 1
        for step in range(config.eval.max_episode_steps):
            picture = envs.render() if step % stride == 0 else None
            observation, rewards, terminated, truncated, _ = envs.step(policy(observation))
            reward, total = float(rewards[0]), total + float(rewards[0])
            caption = f"step {step + 1}   reward {reward:.3g}   return {total:.5g}"
            if picture is not None:
                frames.append(_captioned(shown := picture, caption))
            if len(frames) > _MOST_FRAMES:
                frames, stride = frames[::2], 2 * stride
            if terminated[0] or truncated[0]:
                break
    return [*frames, _captioned(shown, caption)]


def encode_gif(frames: list[Image.Image]) -> bytes:
    content = io.BytesIO()
    small = [frame.quantize(64, Image.Quantize.FASTOCTREE) for frame in frames]
    durations = [_FRAME_MS] * (len(frames) - 1) + [1000]
    small[0].save(
        content, "GIF", save_all=True, append_images=small[1:], duration=durations, loop=0
    )
    return content.getvalue()


def save_video(frames: list[Image.Image], path: Path) -> None:
    """As a GIF, or through ffmpeg in the format that the name asks for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        path.write_bytes(encode_gif(frames))
        return
    try:
        from imageio_ffmpeg import write_frames
    except ImportError:
        raise HuccError(
            f"{path}: name a .gif, or in hucc's folder: pip install '.[video]'"
        ) from None
    with closing(
        write_frames(str(path), frames[0].size, fps=1000 / _FRAME_MS, macro_block_size=2)
    ) as writer:
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())


class RenderQueue:
    """Films copies of the weights on a thread. If it falls behind, only the newest copy waits."""

    def __init__(
        self,
        config: Config,
        agent: Agent,
        wrapping: Wrapping,
        folder: Path,
        also: Callable[[int, bytes], None],
    ) -> None:
        self._config, self._agent, self._folder, self._also = config, agent, folder, also
        self._wrapping = wrapping
        self._waiting: tuple[int, nn.ModuleDict] | None = None
        self._closing, self._last = False, -float("inf")
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="videos", daemon=True)
        if config.video.enabled:
            self._thread.start()

    def offer(self, step: int, model: nn.ModuleDict, is_final: bool) -> None:
        is_due = is_final or time.monotonic() - self._last >= self._config.video.interval_s
        if is_due and self._thread.is_alive():
            self._last, weights = time.monotonic(), frozen_copy(model, torch.device("cpu"))
            with self._changed:
                self._waiting = step, weights
                self._changed.notify()

    def close(self, finish: bool = False) -> None:
        with self._changed:
            self._closing, self._waiting = True, self._waiting if finish else None
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(_LAST_VIDEO_S if finish else 2)

    def _run(self) -> None:
        prepare_thread(torch.device("cpu"))
        try:
            while job := self._next():
                step, model = job
                gif = encode_gif(
                    film_episode(Policy(self._agent, model), self._config, self._wrapping)
                )
                self._folder.mkdir(exist_ok=True)
                with atomic_file(self._folder / f"{step:015d}.gif") as file:
                    file.write(gif)
                self._also(step, gif)
        except Exception as error:
            log.warning("No more videos, as one failed: %s", one_line(error))

    def _next(self) -> tuple[int, nn.ModuleDict] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            job, self._waiting = self._waiting, None
            return job


def _captioned(picture: np.ndarray, caption: str) -> Image.Image:
    image = Image.fromarray(picture).convert("RGB")
    height = max(2, image.height * _WIDTH // image.width // 2 * 2)
    frame = Image.new("RGB", (_WIDTH, height + _CAPTION), "#222")
    frame.paste(image.resize((_WIDTH, height), Image.Resampling.BILINEAR), (0, _CAPTION))
    ImageDraw.Draw(frame).text((6, 3), caption, "white", ImageFont.load_default(12))
    return frame
