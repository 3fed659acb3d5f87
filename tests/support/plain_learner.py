"""A small learner whose loss tests can change, and what the log says of its update."""

import re

import numpy as np
from helpers import tiny

import hucc


def how(folder):
    """What the log says of the update."""
    return " | ".join(re.findall(r"update {4}(.*)", (folder / "train.log").read_text()))


class Plain(hucc.Learner):
    """Fits the rewards. Subclasses scale its loss."""

    capturable = True

    def __init__(self, setup):
        self.network, self.optimizer = setup.model["q"], setup.optimizers["q"]
        self.count, self.seen, self.array = 0, [], np.zeros(1)

    def scale(self, loss):
        return 1.0

    def update(self, data, weights):
        loss = (self.network(data["obs"][0])[:, 0] - data["reward"]).square().mean()
        self.optimizer.zero_grad()
        (loss * self.scale(loss)).backward()
        self.optimizer.step()
        return hucc.Update({"loss": loss})


def trained(folder, scale=Plain.scale, prepare=lambda setup: None, declared=True, **changes):
    """Trains with this `scale`, and returns the setup."""
    config = tiny(max_steps=800, deterministic=True).with_changes(changes)
    with hucc.setup_training(config) as setup:
        declaration = {"capturable": True} if declared else {}
        setup.learner = type("Scaled", (Plain,), {"scale": scale} | declaration)(setup)
        prepare(setup)
        hucc.train(setup, folder)
    return setup
