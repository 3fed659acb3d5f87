"""Scores the agents and the PQN example at fixed budgets, on seeds from 100 on.

Each table is a sweep in build/scores, so an interrupted script continues where it was. A score is
the final evaluation's mean return. "Training" is the mean over the run's last tenth of exploring
episodes, which is what CleanRL reports.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from common import print_table
from processes import hucc_command

from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import RunFolder

ROOT = Path(__file__).parents[1]
CLASSIC = "env=gym env.id=CartPole-v1,Acrobot-v1"
MANY_ENVS = "agent=ppo env=gym actors.envs_per_thread=32 optim.lr=3e-3"
SHORT = "env.id=HalfCheetah-v5,Hopper-v5 max_steps=100000"
HOPPER = "env.id=Hopper-v5 max_steps=50000 learner.precision=bfloat16 learner.threads=1"
SMALL_HANABI = "experiment=hanabi_small max_steps=5e6 max_time_s=null"


class Table(NamedTuple):
    settings: str
    seeds: int = 3
    episodes: int = 100


TABLES = {
    "mujoco_ppo": Table("experiment=mujoco_ppo env.id=HalfCheetah-v5,Hopper-v5,Walker2d-v5", 5, 10),
    "mujoco_sac": Table(f"experiment=mujoco_sac {SHORT}", episodes=10),
    "mujoco_td3": Table(f"experiment=mujoco_td3 {SHORT}", episodes=10),
    "hopper_xqc": Table(f"experiment=mujoco_xqc {HOPPER}", episodes=10),
    "hopper_sac": Table(f"experiment=mujoco_sac {HOPPER}", episodes=10),
    "drq": Table(
        "experiment=atari100k_drq env.id=Boxing,Breakout,MsPacman learner.precision=bfloat16 "
        "learner.threads=1",
        seeds=1,
    ),
    "ppo": Table("agent=ppo env=gym env.id=Acrobot-v1,InvertedPendulum-v5,Blackjack-v1", 3, 1000),
    "dqn": Table("agent=dqn env=gym env.id=Acrobot-v1,FrozenLake-v1,Blackjack-v1", 3, 1000),
    "td3": Table(
        "agent=td3 env=gym env.id=Pendulum-v1,InvertedPendulum-v5,Reacher-v5 max_steps=20000"
    ),
    "memory": Table(
        "agent=ppo env=memory agent.lstm_width=32 actors.envs_per_thread=32 "
        "agent.steps=42 optim.lr=3e-3 max_steps=300000",
        3,
        1000,
    ),
    "cartpole_dqn": Table(f"experiment=cartpole_dqn {CLASSIC}"),
    "pqn": Table(f"--config-dir conf experiment=pqn {CLASSIC}"),
    "minigrid": Table(
        "agent=ppo env=gym env.id=minigrid:MiniGrid-Empty-8x8-v0 env.wrappers=[flatten,normalize] "
        "optim.lr=1e-3 max_steps=3e4",
        episodes=10,
    ),
    "breakout": Table(
        f"{MANY_ENVS} env.id=MinAtar/Breakout-v1 model=cnn model.convolutions=[[16,3,1]] "
        "model.hidden=[128] agent.shared=true max_steps=5e5"
    ),
    "freeway": Table(
        f"{MANY_ENVS} env.id=MinAtar/Freeway-v1 model.activation=relu max_steps=8e5", episodes=10
    ),
    "popgym": Table(
        f"{MANY_ENVS} env.id=popgym:popgym-RepeatPreviousEasy-v0 agent.lstm_width=64 "
        "agent.steps=16 agent.gamma=0.5 max_steps=1e5"
    ),
    "tiny_hanabi": Table("experiment=tiny_hanabi", 10, 10_000),
    "tiny_hanabi_without_sad": Table("experiment=tiny_hanabi env.sad=false", 10, 10_000),
    "hanabi_small": Table(SMALL_HANABI, 3, 10_000),
    "hanabi_small_without_sad": Table(f"{SMALL_HANABI} env.sad=false", 3, 10_000),
    "memory_r2d2": Table("experiment=memory_r2d2 max_steps=50000", 3, 1000),
    "cartpole_r2d2": Table("experiment=cartpole_r2d2 max_steps=100000"),
    "catch_efficientzero": Table("experiment=catch_efficientzero max_steps=6000", 3, 1000),
    "cartpole_efficientzero": Table("experiment=cartpole_efficientzero max_steps=15000"),
}


def rows_of(sweep: Path) -> list[list[str]]:
    found = defaultdict(list)
    status = json.loads(subprocess.check_output(hucc_command("status", sweep, "--json")))
    for run in (Path(each["dir"]) for each in status):
        config, rows = RunFolder(run).config(), read_metrics(run)
        late = [row for row in rows if row["step"] > 0.9 * rows[-1]["step"]]
        returns = [row["train/episode_return"] for row in late if "train/episode_return" in row]
        task = config["env"].get("id", config["env"]["kind"]), f"{config['max_steps']:,}"
        found[task].append((rows[-1]["eval/return"], statistics.mean(returns)))
    table = []
    for task, runs in found.items():
        scores, training = zip(*runs, strict=True)
        means = statistics.mean(scores), statistics.mean(training)
        table.append([*task, ", ".join(map(shown, scores)), *map(shown, means)])
    return table


def shown(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    for name in parser.parse_args().tables:
        (settings, seeds, episodes), sweep = TABLES[name], ROOT / "build" / "scores" / name
        fixed = (
            f"device=cpu seed=range(100,{100 + seeds}) eval.interval=null eval.episodes={episodes}"
        )
        command = hucc_command("train", "-m", *f"{settings} {fixed}".split())
        folder = ROOT / "examples" / "pqn" if name == "pqn" else ROOT / "examples"
        subprocess.run([*command, f"hydra.sweep.dir={sweep}"], cwd=folder, check=True)
        print_table(["Task", "Steps", "Each seed", "Mean", "Training"], rows_of(sweep))


if __name__ == "__main__":
    main()
