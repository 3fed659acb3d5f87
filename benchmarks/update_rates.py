"""Compares captured updates with those in torch, by their rates or scores on the small presets.

Every run has a fixed budget of steps. With --baseline, another installation of hucc takes the place
of `learner.graph=false`.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import print_table
from processes import hucc_command, timed

from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import RunFolder

# For each preset, the settings for measuring its rate, and those for measuring its score.
PRESETS = {
    "cartpole_apex": ("max_steps=600000", "max_steps=30000"),
    "cartpole_r2d2": ("max_steps=40000", "max_steps=60000"),
    "pendulum_sac": ("max_steps=12000", "max_steps=12000"),
    "pointmass_hsd3": ("max_steps=25000 replay.warmup=1000", "max_steps=150000"),
    "catch_efficientzero": ("max_steps=1600", "max_steps=3000"),
}
FIXED = "device=cpu", "eval.interval=null"
SEEDS = "seed=range(100,110)"


def train(command: list[str], preset: str, settings: str, skills: Path) -> list[dict[str, float]]:
    """Returns the last line of metrics of each run."""
    more = [f"agent.skills={skills}"] if preset.endswith("hsd3") else []
    with tempfile.TemporaryDirectory() as folder:
        place = f"hydra.{'sweep' if command[-1] == '-m' else 'run'}.dir={folder}"
        timed([*command, f"experiment={preset}", *FIXED, *more, place, *settings.split()])
        runs = sorted(Path(folder).glob("**/run.json"), key=lambda file: seed_of(file.parent))
        return [read_metrics(each.parent)[-1] for each in runs]


def seed_of(run: Path) -> int:
    return int(RunFolder(run).config()["seed"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--baseline", help="the `hucc` command of another installation")
    parser.add_argument("--scores", action="store_true", help="trains ten seeds on each side")
    parser.add_argument("--skills", type=Path, help="a run of pointmass_pretrain, to save time")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sides = [
        ([options.baseline, "train"], "")
        if options.baseline
        else (hucc_command("train"), "learner.graph=false")
    ]
    sides.append((hucc_command("train"), ""))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        if not (skills := options.skills):
            skills = Path(folder)
            timed(hucc_command("train", "experiment=pointmass_pretrain", f"hydra.run.dir={skills}"))
        for preset in options.presets:
            for_rate, for_score = PRESETS[preset]
            if options.scores:
                cells = []
                for command, own in sides:
                    lines = train([*command, "-m"], preset, f"{own} {for_score} {SEEDS}", skills)
                    scores = [line["eval/return"] for line in lines]
                    cells.append(
                        f"**{statistics.mean(scores):.3g}**: {' '.join(f'{x:.3g}' for x in scores)}"
                    )
                rows.append([f"`{preset}`", f"{int(lines[0]['step']):,}", *cells])
            else:
                rates: list[list[float]] = [[], []]
                for _ in range(options.rounds):
                    for found, (command, own) in zip(rates, sides, strict=True):
                        (last,) = train(command, preset, f"{own} {for_rate}", skills)
                        found.append(last["train/updates"] / last["time"])
                before, now = map(statistics.median, rates)
                rows.append([f"`{preset}`", f"{before:,.0f}", f"{now:,.0f}", f"{now / before:.1f}"])
            print(*rows[-1], flush=True)
    baseline = "The baseline" if options.baseline else "In torch"
    if options.scores:
        print_table(
            ["Preset", "Steps", f"{baseline}: mean, and each seed", "Captured"], rows, "scores"
        )
    else:
        print_table(
            ["Preset", f"{baseline}, updates a second", "Captured", "Ratio"], rows, "updates"
        )


if __name__ == "__main__":
    main()
