"""A plain Lightning app, which knows nothing of the launcher."""

import json
from pathlib import Path

import pytest
from apps import results, write_app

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
