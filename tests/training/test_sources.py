"""The loop reaches experience only through ExperienceSource."""

import threading
import time

import numpy as np
import torch
from helpers import tiny

import hucc
from hucc.replay.batch import Batch
from hucc.training.experience.source import Episodes, ExperienceSource
from hucc.training.prefetcher import Prefetcher


class Counting(ExperienceSource):
    """Has no actors and no replay. Each batch takes ten steps, and holds its own number."""

    capacity, works_ahead, has_items = 1, False, True
    steps = items_produced = 0

    def __init__(self):
        self.stores, self.calls = {}, []

    def next_batch(self, should_cancel, is_final):
        number = self.items_produced
        self.steps, self.items_produced = self.steps + 10, number + 1
        return Batch({"number": np.float32([number])}, np.int64([number]), np.ones(1, "float32"))

    def feedback(self, ids, update, updates):
        self.calls.append((ids.item(), update.priorities.item(), updates))

    def state_dict(self, paused):
        return {"steps": self.steps, "items_produced": self.items_produced}

    def load_state_dict(self, state, updates):
        vars(self).update(state)

    def pause(self, should_cancel):
        return True

    def take_episodes(self):
        return Episodes(0, 0, 0)

    def metrics(self):
        return {}

    take_seconds = describe = metrics
    resume = flush = offer_weights = why_no_updates = lambda *_: None


class Echo(hucc.Learner):
    def update(self, data, weights):
        return hucc.Update({"loss": data["number"]}, 2 * data["number"])


def test_the_loop_trains_from_and_resumes_any_source(tmp_path):
    for max_steps, numbers in ((30, [0, 1, 2]), (50, [3, 4])):
        with hucc.setup_training(tiny(max_steps=max_steps)) as setup:
            setup.source, setup.learner = Counting(), Echo()
            setup.prefetcher = Prefetcher(setup.learner, setup.source, setup.device)
            assert hucc.train(setup, tmp_path)["step"] == max_steps
        assert setup.source.calls == [(n, 2 * n, n + 1) for n in numbers]


def test_an_evaluation_never_overlaps_the_learners_prepare(tmp_path):
    """It would reseed the generator from which `prepare` draws."""
    preparing, overlaps, modes = threading.Event(), [], []

    def prepare(data, ages):
        preparing.set()
        time.sleep(0.01)
        modes.append(setup.model.training)
        preparing.clear()
        return data

    def evaluate(policy, envs, config):
        overlaps.append(preparing.is_set())
        return {"eval/return": torch.rand(()).item()}

    with hucc.setup_training(tiny(max_steps=600, eval={"interval": 50})) as setup:
        setup.learner.prepare, setup.evaluate = prepare, evaluate
        setup.prefetcher = Prefetcher(setup.learner, setup.source, setup.device)
        hucc.train(setup, tmp_path)
        setup.prefetcher.close()
    assert len(overlaps) > 3
    assert not any(overlaps)
    assert set(modes) == {True}
