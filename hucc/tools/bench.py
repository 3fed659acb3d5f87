"""Measures the act rate of the same actors that training uses, without running the learner."""

import time
from collections.abc import Callable

import numpy as np

from hucc.config import Config
from hucc.core.errors import ConfigError
from hucc.core.watchdog import POLL_S
from hucc.replay.batch import Batch
from hucc.setup import setup_training
from hucc.training.experience.replay_source import ReplaySource

_WINDOWS = 6  # per phase; the first half are warm-up and are not measured


def measure_act_rate(config: Config, window_s: float) -> dict[str, float]:
    """Returns the rates per second of acting, inserting and sampling.

    The first phase runs the actors alone. In the second, whose keys end in `_sampling`, one thread
    also samples batches and updates their priorities as fast as it can.
    """
    no_rate_limit = {"samples_per_insert": None, "prefetch": 0, "dataset": None}
    changes = {"deterministic": False, "max_steps": 2**62, "replay": no_rate_limit}
    with setup_training(config.with_changes(changes)) as setup:
        source = setup.source
        if not isinstance(source, ReplaySource):
            raise ConfigError(
                "agent: this command times actors that fill a replay, and this agent has none. "
                "Train it instead, and read speed/steps_per_s in its metrics."
            )
        replay, batch_size = source.replay, source.settings.batch_size
        priorities = np.random.default_rng(0).uniform(0.1, 2, batch_size).astype(np.float32)

        def sample() -> None:
            if sampled := replay.sample(batch_size):
                replay.update_priorities(Batch.of(sampled).ids, priorities)

        source.resume()
        while replay.inserted < max(source.settings.warmup, 1):
            source.actors.check()
            time.sleep(POLL_S)
        alone = _phase(source, lambda: time.sleep(min(window_s, POLL_S)), window_s)
        sampling = _phase(source, sample, window_s)
    del alone["sample_rate"]
    return (
        {"threads": config.actors.threads, "envs_per_thread": config.actors.envs_per_thread}
        | alone
        | {"sample_rate": sampling.pop("sample_rate")}
        | {f"{name}_sampling": value for name, value in sampling.items()}
    )


def _phase(
    source: ReplaySource, meanwhile: Callable[[], None], window_s: float
) -> dict[str, float]:
    readings = []
    for _ in range(_WINDOWS):
        end = time.perf_counter() + window_s
        while time.perf_counter() < end:
            source.actors.check()
            meanwhile()
        counts = (source.actors.progress.steps, source.replay.inserted, source.replay.sampled)
        readings.append(np.array([time.perf_counter(), *counts]))
    elapsed_s, *done = readings[-1] - readings[_WINDOWS // 2 - 1]
    names = ("act_rate", "insert_rate", "sample_rate")
    rates = {name: float(count / elapsed_s) for name, count in zip(names, done, strict=True)}
    return rates | {"replay_size": len(source.replay)}
