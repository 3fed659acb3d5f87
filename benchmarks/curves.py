"""Trains the small preset of each algorithm, and draws its evaluations for the manual."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import hucc
from hucc_launch.folders.metrics import read_metrics

PICTURES = Path(__file__).parents[1] / "docs" / "curves"


class Curve(NamedTuple):
    settings: str
    seeds: int
    mark: tuple[float, str]  # the height and label of a horizontal reference line
    metric: str = "eval/return"


CURVES = {
    "apex": Curve(
        "experiment=cartpole_apex eval.interval=2000 stop_at_return=500", 3, (475, "solved")
    ),
    "r2d2": Curve(
        "experiment=cartpole_r2d2 eval.interval=5000 stop_at_return=475", 3, (475, "solved")
    ),
    "sac": Curve("experiment=pendulum_sac eval.interval=1000", 3, (-200, "swings up")),
    "hsd3": Curve("experiment=pointmass_hsd3 eval.interval=1e4", 2, (1, "always arrives")),
    "efficientzero": Curve(
        "experiment=catch_efficientzero stop_at_return=1", 3, (1, "always catches")
    ),
    "hanabi": Curve("experiment=hanabi_small max_steps=2e6 eval.interval=1e5", 1, (10, "perfect")),
    "rebel": Curve(
        "experiment=liars_dice_rebel eval.interval=1.5e5",
        1,
        (0.017, "the paper's"),
        "eval/exploitability",
    ),
}


def evaluations(curve: Curve, seed: int, folder: Path) -> list[tuple[int, float]]:
    settings = [*curve.settings.split(), f"seed={seed}"]
    if "hsd3" in curve.settings:
        hucc.train(hucc.compose("experiment=pointmass_pretrain", f"seed={seed}"), folder / "skills")
        settings.append(f"agent.skills={folder}/skills")
    for budget in (["max_steps=1"], []):  # the first gives the untrained score
        hucc.train(hucc.compose(*settings, *budget), folder / "run")
    rows = read_metrics(folder / "run")
    return [(row["step"], row[curve.metric]) for row in rows if curve.metric in row]


def draw(name: str, curve: Curve) -> None:
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    for seed in range(curve.seeds):
        with tempfile.TemporaryDirectory() as folder:
            points = evaluations(curve, seed, Path(folder))
        print(f"{name}, seed {seed}: {points[-1][1]:.4g} at step {points[-1][0]:,}", flush=True)
        axes.plot(*zip(*points, strict=True), marker=".", label=f"seed {seed}")
    axes.axhline(curve.mark[0], color="grey", linestyle=":", label=curve.mark[1])
    axes.set(title=curve.settings.split()[0], xlabel="step", ylabel=curve.metric)
    axes.set_yscale("log" if name == "rebel" else "linear")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    PICTURES.mkdir(exist_ok=True)
    figure.savefig(PICTURES / f"{name}.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CURVES, help=", ".join(CURVES))
    for name in parser.parse_args().names:
        draw(name, CURVES[name])


if __name__ == "__main__":
    main()
