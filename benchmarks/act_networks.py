"""Measures one actor thread's rate with several networks, a user's own among them.

Usage: act_networks.py [PYTHON]. With the Python of another version of hucc, it compares the two.
"""

import json
import subprocess
import sys
from pathlib import Path

from common import print_table
from torch import Tensor, nn

import hucc
from hucc.models.config import MlpConfig
from hucc.tools.bench import measure_act_rate

ROUNDS, WINDOW_S = 3, 0.06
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
    """Returns the best rate of each case."""
    rates = dict.fromkeys(CASES, 0.0)
    for name in [*CASES] * ROUNDS:
        config = hucc.compose(*CASES[name].split(), "actors.threads=1", "device=cpu")
        rates[name] = max(rates[name], measure_act_rate(config, WINDOW_S)["act_rate"])
    return rates


def main(others: list[str]) -> None:
    columns = [measure()]
    for python in others:
        command = [python, __file__, "--json"]
        printed = subprocess.check_output(command, cwd=Path(__file__).parent)
        columns.append(json.loads(printed.splitlines()[-1]))
    rows = [(name, *(f"{rates[name]:,.0f}" for rates in columns)) for name in CASES]
    print_table(["Network", "Steps a second", *others], rows)


if __name__ == "__main__":
    print(json.dumps(measure())) if sys.argv[1:] == ["--json"] else main(sys.argv[1:])
