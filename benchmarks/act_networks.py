"""Measures one actor thread's rate with several networks, a user's own among them, and sampling.

Usage: act_networks.py [PYTHON]. With the Python of another version of hucc, it compares the two
in alternating rounds.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from common import print_table
from torch import Tensor, nn

import hucc
from hucc.models.config import MlpConfig
from hucc.tools.bench import measure_act_rate

ROUNDS, WINDOW_S = 4, 0.08
CARTPOLE, OWN = "experiment=bench_cartpole actors.envs_per_thread=", "model.kind=__main__:"
CASES = {
    "MLP 2x64, 768 envs": f"{CARTPOLE}768",
    "MLP 2x64, 16 envs": f"{CARTPOLE}16",
    "MLP 2x64, one env": f"{CARTPOLE}1",
    "A user's residual MLP, 16 envs": f"{CARTPOLE}16 {OWN}Declared",
    "The same, undeclared": f"{CARTPOLE}16 {OWN}Undeclared",
    "Hanabi's LSTM": "experiment=hanabi_small replay.warmup=16",
    "ReBeL on Liar's Dice": "experiment=liars_dice_rebel replay.warmup=16",
}


class Residual(nn.Module):
    capturable = True

    def __init__(self, inputs: int, outputs: int, width: int = 128) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
            )
            for _ in range(2)
        )

    def forward(self, observation: Tensor) -> Tensor:
        x = self.first(observation)
        for block in self.blocks:
            x = x + block(x)
        output: Tensor = self.last(x)
        return output


class PlainResidual(Residual):
    def forward(self, observation: Tensor) -> Tensor:
        return super().forward(observation)


class Declared(MlpConfig):
    def build(self, spaces: hucc.Spaces) -> nn.Module:
        return Residual(4, 3)


class Undeclared(MlpConfig):
    def build(self, spaces: hucc.Spaces) -> nn.Module:
        return PlainResidual(4, 3)


def measure() -> dict[str, float]:
    found = {}
    for name, settings in CASES.items():
        config = hucc.compose(*settings.split(), "actors.threads=1", "device=cpu")
        found[name] = measure_act_rate(config, WINDOW_S)
    first = next(iter(found.values()))
    return {name: each["act_rate"] for name, each in found.items()} | {
        "The first, while another thread samples": first["act_rate_sampling"],
        "That thread's samples": first["sample_rate"],
    }


def main(others: list[str]) -> None:
    """Prints the best rate of each case."""
    pythons = [sys.executable, *others]
    best: dict[str, list[float]] = defaultdict(lambda: [0.0] * len(pythons))
    for column, python in [*enumerate(pythons)] * ROUNDS:
        printed = subprocess.check_output([python, __file__, "--json"], cwd=Path(__file__).parent)
        for name, rate in json.loads(printed.splitlines()[-1]).items():
            best[name][column] = max(best[name][column], rate)
    rows = [(name, *(f"{each:,.0f}" for each in rates)) for name, rates in best.items()]
    print_table(["Network", "Steps a second", *others], rows)


if __name__ == "__main__":
    print(json.dumps(measure())) if sys.argv[1:] == ["--json"] else main(sys.argv[1:])
