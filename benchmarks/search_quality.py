"""Compares what searches find at equal compute, judged on seeds that they never saw.

The sweeps are kept in build/searches, so an interrupted script continues where it was.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table
from processes import hucc_command

from hucc_launch.folders.record import Lines, Stage, State
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.search.definition import Search, SearchFolder
from hucc_launch.search.history import History, Outcome
from hucc_launch.search.methods import method_of
from hucc_launch.search.space import Dimension, value_in

FOLDER = Path(__file__).parents[1] / "build" / "searches"
REPEATS, AT_ONCE = 5, 4
# The Hartmann function in three dimensions, whose maximum is 3.86278.
_HEIGHTS, _BEST = np.array([1, 1.2, 3, 3.2]), 3.86278
_WIDTHS = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
_CENTRES = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
_NOISE, _FUNCTION_TRIALS = 0.1, 60

TRIALS, JUDGES = 20, "seed=range(9000,9010)"
COMMON = (
    "device=cpu",
    "eval.interval=null",
    "eval.episodes=20",
    "eval.envs=20",
)
RATE = "optim.lr=tag(log,interval(1e-5,1e-1))"
TASKS = {
    "Ape-X on CartPole": (
        ("experiment=cartpole_apex", "max_steps=12000"),
        (
            RATE,
            "agent.n_step=int(interval(1,40))",
            "agent.target_interval=tag(log,int(interval(1,300)))",
        ),
    ),
    "PPO on CartPole": (
        ("agent=ppo", "max_steps=8192", "actors.envs_per_thread=16", "agent.steps=32"),
        (RATE, "agent.gae_lambda=interval(0,1)", "agent.entropy_weight=tag(log,interval(1e-4,1))"),
    ),
}


def hartmann(config: Lines) -> float:
    x = np.array([float(value_in(line)) for line in config])
    return float(_HEIGHTS @ np.exp(-(_WIDTHS * (x - _CENTRES / 1e4) ** 2).sum(1)))


def regret(method: str, repeat: int) -> float:
    """Plays a search with the workers' own decisions, and with several runs under way at once."""
    space, seeds = [Dimension(name, (), 0.0, 1.0) for name in "xyz"], [("seed=0",), ("seed=1",)]
    search = Search("", "", method, _FUNCTION_TRIALS, [], space, list(seeds), seed=repeat)
    strategy = method_of(SearchFolder(Sweep(FOLDER), ""), search)
    history, rng = History(), random.Random(repeat)
    running: deque[Outcome] = deque()
    while True:
        if len(running) < AT_ONCE and (proposals := strategy.propose(history)):
            running += (new := [Outcome(repr(each), each) for each in proposals])
            for run in new:
                history.add(run)
        elif running:
            run = running.popleft()
            score = rng.gauss(hartmann(run.proposal.config), _NOISE)
            history.add(run._replace(state=State.DONE, score=score))
        else:
            winner = max(history.trials(Stage.TRIAL), key=lambda trial: trial.score)
            return _BEST - hartmann(winner.config)


def best_of(sweep: Path, command: list[str], **variables: str) -> dict[str, Any]:
    """Runs a sweep once, and returns the first row of its report."""
    if not (kept := sweep.with_name(f"{sweep.name}.json")).exists():
        every = [*command, f"hydra.sweep.dir={sweep}"]
        subprocess.run(every, env=os.environ | variables, cwd=FOLDER, stdout=subprocess.DEVNULL)
        kept.write_bytes(subprocess.check_output(hucc_command("report", sweep, "--json")))
    best: dict[str, Any] = json.loads(kept.read_bytes())[0]
    return best


def found_score(task: str, method: str, repeat: int) -> float:
    fixed, space = TASKS[task]
    train = hucc_command("train", "-m", *fixed, *COMMON, f"hydra.launcher.max_parallel={AT_ONCE}")
    sweep, variables = FOLDER / f"{task[:3]}-{method}-{repeat}", {}
    if method == "hydra":  # it has one seed for each trial, so it gets twice the trials
        keys = f"n_trials={2 * TRIALS} n_jobs={AT_ONCE} direction=maximize sampler.seed={repeat}"
        more = ["hydra/sweeper=optuna", f"seed={2 * repeat}"]
        variables["PYTHONPATH"] = str(Path(sys.prefix, "hydra-optuna"))
    else:
        keys = f"search={method} samples={TRIALS} seed={repeat}"
        more = [f"seed={2 * repeat},{2 * repeat + 1}"]
    search = [*train, *space, *more, *(f"hydra.sweeper.{key}" for key in keys.split())]
    chosen = [f"{k}={v}" for k, v in best_of(sweep, search, **variables)["config"].items()]
    return float(
        best_of(sweep.with_name(f"{sweep.name}-judged"), [*train, *chosen, JUDGES])["mean"]
    )


def population_rows() -> list[list[str]]:
    app = [sys.executable, str(Path(__file__).with_name("search_app.py")), "-m", "moves=true"]
    app += ["hydra/launcher=hucc_local", "hydra/sweeper=hucc", "hydra.launcher.metric=score"]
    app += ["hydra.launcher.maximize=true", "hydra.launcher.budget_keys=[steps]", "steps=200"]
    pbt = "hydra.sweeper.search=pbt", "hydra.sweeper.samples=8", "hydra.sweeper.pbt_interval=10"
    commands = {
        "the best of 11 fixed values": ["x=0,0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1"],
        "PBT with 8 members": [*pbt, "x=interval(0,1)"],
    }
    rows = []
    for name, own in commands.items():
        seeds = ([f"seed={n}", f"hydra.sweeper.seed={n}"] for n in range(REPEATS))
        sweeps = ((FOLDER / f"{name[:3]}-{n}", [*app, *own, *each]) for n, each in enumerate(seeds))
        rows.append(_row(name, [best_of(*each)["mean"] for each in sweeps], ".3f"))
    return rows


def _row(name: str, values: list[float], form: str) -> list[str]:
    return [name, ", ".join(f"{v:{form}}" for v in values), f"{statistics.mean(values):{form}}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["function", "population", "tasks"])
    parts, repeats = parser.parse_args().parts, range(REPEATS)
    FOLDER.mkdir(parents=True, exist_ok=True)
    if "function" in parts:
        rows = [_row(m, [regret(m, n) for n in repeats], ".3f") for m in ("random", "tpe", "gp")]
        print_table(["Search", "Regret in each repeat", "Mean"], rows, "regret")
    if "population" in parts:
        print_table(["Setting", "Score in each repeat", "Mean"], population_rows(), "population")
    if "tasks" in parts:
        names = {"random": "random", "tpe": "tpe", "hydra": "Hydra's Optuna sweeper"}
        rows = [
            [task, *_row(name, [found_score(task, method, n) for n in repeats], ".0f")]
            for task in TASKS
            for method, name in names.items()
        ]
        print_table(["Task", "Search", "Return in each repeat", "Mean"], rows, "tuning")


if __name__ == "__main__":
    main()
