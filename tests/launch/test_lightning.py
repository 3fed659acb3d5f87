"""A plain Lightning app, which knows nothing of the launcher."""

import contextlib
import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
from apps import results, write_app

from hucc_launch.common.signals import polled_stop
from hucc_launch.running.lightning import resume_fits

pytestmark = pytest.mark.slow

# Each step adds 1 to the weight. The warning of a time limit comes in the steps that `stops` names.
NET = """
import os, signal
import hydra, lightning, torch

class Net(lightning.LightningModule):
    def __init__(self, stops, folder):
        super().__init__()
        self.weight, self.stops, self.folder = torch.nn.Parameter(torch.zeros(())), stops, folder

    def training_step(self, batch, _):
        if self.trainer.is_global_zero:
            with open(f"{self.folder}/steps.txt", "a") as file:
                print(self.global_step, file=file)
            if self.global_step in self.stops:
                os.kill(os.getpid(), signal.SIGUSR2)
        self.log("weight", self.weight.item())
        return -self.weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)

def fit(stops, items, **settings):
    folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    quiet = dict(logger=False, enable_progress_bar=False, enable_checkpointing=False)
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **settings)
    trainer.fit(net := Net(stops, folder), torch.utils.data.DataLoader(torch.ones(items)))
    return net.weight.item(), trainer.callback_metrics["weight"].item()
"""


def steps(project):
    text = Path(project.column("dir")[0], "steps.txt").read_text()
    return list(map(json.loads, text.split()))


def test_fits_resume_within_an_epoch_and_at_its_end_and_none_is_repeated(local):
    local.write("net.py", NET)  # only the task imports it
    fits = "fit([], 2, max_epochs=1), fit([1, 7], 4, max_epochs=3)"
    write_app(local, f"from net import fit\nreturn {fits}")
    local.launch()
    assert steps(local) == [0, 1, *range(12)]
    assert (local.column("attempts"), results(local)) == ([3], [((2, 1), (12, 11))])
    assert not list(local.sweep.rglob("*.ckpt"))


def test_ddp_starts_its_ranks_and_they_save_and_resume_together(local):
    local.env |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    write_app(local, "return fit([0], 8, max_epochs=2, devices=2, strategy='ddp')", before=NET)
    local.launch()
    assert steps(local) == list(range(8))
    assert (local.column("attempts"), results(local)) == ([2], [(8, 7)])


@pytest.fixture
def attempt(monkeypatch):
    """Returns a function that starts a fit in this process, and returns what that did."""
    import lightning
    import torch

    class Net(lightning.LightningModule):
        def __init__(self, stops, optimize, scale):
            super().__init__()
            self.register_buffer("scale", torch.tensor(scale))
            self.register_buffer("count", torch.tensor(0))
            self.weight, self.events = torch.nn.Parameter(torch.zeros(())), []
            self.stops, self.configure_optimizers = stops, lambda: optimize([self.weight])

        def training_step(self, batch, _):
            group = self.trainer.optimizers[0].param_groups[0]
            settings = group["lr"], group["momentum"], self.scale.item()
            self.events.append(("train", self.count.item(), *settings))
            self.count += 1
            if self.global_step in self.stops:
                signal.raise_signal(signal.SIGUSR2)
            return -self.weight

        def validation_step(self, *_):
            self.events.append(("validate", self.global_step))
            self.log("loss", 1.0)

        def on_train_epoch_start(self):
            self.events.append(("start", self.current_epoch))

        def on_train_epoch_end(self):
            self.events.append(("end", self.current_epoch))

    def attempt(folder, optimize, stops=(), batches=4, scale=1.0, **settings):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        quiet |= {"enable_model_summary": False, "num_sanity_val_steps": 0}
        trainer = lightning.Trainer(accelerator="cpu", **quiet, **{"max_epochs": 3} | settings)
        loaders = (torch.utils.data.DataLoader(torch.ones(size)) for size in (batches, 1))
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            patch.setattr(lightning.Trainer, "fit", lightning.Trainer.fit)
            patch.setattr(sys, "meta_path", [*sys.meta_path])
            patch.setattr(polled_stop, "seen", False)
            resume_fits(folder)
            trainer.fit(net := Net(stops, optimize, scale), *loaders)
        return net.events

    return attempt


def on_plateau(interval, lr=1.0):
    import torch

    def optimize(parameters):
        optimizer = torch.optim.SGD(parameters, lr)
        halving = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return [optimizer], [{"scheduler": halving, "monitor": "loss", "interval": interval}]

    return optimize


@pytest.mark.parametrize(
    ("interval", "settings"),
    [
        ("epoch", {}),
        ("epoch", {"batches": 1}),
        ("epoch", {"max_epochs": -1, "max_steps": 10}),
        ("epoch", {"val_check_interval": 2}),
        ("step", {"val_check_interval": 1}),
    ],
)
def test_a_fit_that_is_stopped_at_every_step_does_what_a_whole_one_does(
    attempt, tmp_path, interval, settings
):
    whole = attempt(tmp_path / "whole", on_plateau(interval), **settings)
    count = sum(event[0] == "train" for event in whole)
    starts = [
        attempt(tmp_path / "split", on_plateau(interval), range(count), **settings)
        for _ in range(count)
    ]
    assert [sum(event[0] == "train" for event in events) for events in starts] == [1] * count
    assert [event for events in starts for event in events] == whole


def test_a_fork_has_its_own_settings_and_keeps_the_decay_so_far(attempt, tmp_path):
    import torch

    def decaying(lr, momentum, gamma):
        def optimize(parameters):
            optimizer = torch.optim.SGD(parameters, lr, momentum)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma)]

        return optimize

    attempt(tmp_path / "parent", decaying(1.0, 0.9, 0.5), stops=[5])
    shutil.copytree(tmp_path / "parent", tmp_path / "fork")
    own = decaying(3.0, 0.8, 0.25)
    events = [x for stops in ([6], []) for x in attempt(tmp_path / "fork", own, stops, scale=2.0)]
    expected = [(step, 1.5 if step < 8 else 0.375, 0.8, 2) for step in range(6, 12)]
    assert [event[1:] for event in events if event[0] == "train"] == expected
