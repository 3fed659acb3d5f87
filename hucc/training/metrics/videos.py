"""Records evaluation videos during training, on a background thread."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from hucc.agents.base import Agent
from hucc.config import Config
from hucc.core.devices import prepare_thread
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import Policy
from hucc.evaluation.video import encode_gif, record_episode
from hucc.models.copying import frozen_copy
from hucc_launch.common.errors import one_line
from hucc_launch.common.files import atomic_file

log = logging.getLogger(__name__)

_LAST_VIDEO_S = 60


class VideoRecorder:
    """Records episodes on a thread, with copies of the weights.

    If recording falls behind, only the newest copy stays queued. `on_video` is called on that
    thread with each video's step and GIF.
    """

    def __init__(
        self,
        config: Config,
        agent: Agent,
        wrapping: WrapperStack,
        folder: Path,
        on_video: Callable[[int, bytes], None],
    ) -> None:
        self._config, self._agent, self._folder = config, agent, folder
        self._wrapping, self._on_video = wrapping, on_video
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
                    record_episode(Policy(self._agent, model), self._config, self._wrapping)
                )
                self._folder.mkdir(exist_ok=True)
                with atomic_file(self._folder / f"{step:015d}.gif") as file:
                    file.write(gif)
                self._on_video(step, gif)
        except Exception as error:
            log.warning("No more videos will be recorded, because one failed: %s", one_line(error))

    def _next(self) -> tuple[int, nn.ModuleDict] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            job, self._waiting = self._waiting, None
            return job
