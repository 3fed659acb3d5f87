"""Measures learning from pixels on one core: PPO on MinAtar, and `pong_apex_cpu`.

Whole runs are timed after their start, with the envs and the actors on the same core. Updates alone
repeat one stored batch. torch's get the best of both memory formats, eager and compiled.

The arithmetic is that of dense layers without padding, whether or not a product skips zeros. In a
whole run it includes acting, and PPO's values.
"""

import argparse
import contextlib
import copy
import io
import itertools
import math
import os
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from common import print_table, rate
from limits import peak_flops
from processes import timed
from torch import Tensor, nn
from torch.nn import functional
from update_steps import program_of

from hucc import _native
from hucc_launch.folders.metrics import read_metrics


class Task(NamedTuple):
    name: str
    settings: str
    batch: int
    image: tuple[int, int, int]
    convolutions: list[tuple[int, int, int]]
    widths: tuple[int, int]  # of the hidden layer and of the output
    forward_passes: int  # in an update
    other_rows: int  # of forward passes outside the updates, for each update


MINATAR = Task(
    "PPO on MinAtar",
    "agent=ppo env=gym actors.envs_per_thread=32 optim.lr=3e-3 env.id=MinAtar/Breakout-v1 "
    "model=cnn model.convolutions=[[16,3,1]] model.hidden=[128] agent.shared=true "
    "max_steps=81920 log.interval=8192",
    1024,
    (4, 10, 10),
    [(16, 3, 1)],
    (128, 4),
    1,
    2 * 1024 // 4,  # a step is acted on and valued, and then serves for 4 epochs
)
PONG = Task(
    "`pong_apex_cpu`",
    "experiment=pong_apex_cpu replay.warmup=1000 max_steps=6000 log.interval=1000",
    64,
    (4, 42, 42),
    [(16, 4, 2), (32, 4, 2), (32, 3, 1)],
    (256, 7),
    3,
    64 // 8,  # a step is sampled 8 times
)
FIXED = "device=cpu eval.interval=null eval.episodes=1 eval.envs=1 eval.max_episode_steps=10"


def hucc_rate(python: str, task: Task, precision: str) -> float:
    """Returns a run's updates per second, leaving out its first two lines of metrics."""
    with tempfile.TemporaryDirectory() as folder:
        settings = f"{task.settings} {FIXED} learner.precision={precision}".split()
        timed([python, "-P", "-m", "hucc", "train", *settings, f"hydra.run.dir={folder}"], [0])
        _, first, *_, last, _ = read_metrics(Path(folder))
    return float((last["train/updates"] - first["train/updates"]) / (last["time"] - first["time"]))


def update_rate(task: Task) -> float:
    """Returns how often a second the core can make the run's update, with nothing in between."""
    with contextlib.redirect_stdout(io.StringIO()):
        program = program_of(f"{task.settings} {FIXED} max_steps=2000".split())
    # Many updates on one batch would switch units off, and products skip their zeros.
    return 1 / statistics.median(timeit.repeat(program.native.run, number=1, repeat=25))


def network_of(task: Task) -> tuple[nn.Sequential, list[int]]:
    """Returns the task's network, and the multiplications of each layer for one image."""
    network, (depth, side, _), sums = nn.Sequential(), task.image, []
    for channels, kernel, stride in task.convolutions:
        network.extend([nn.Conv2d(depth, channels, kernel, stride), nn.ReLU(inplace=True)])
        side = (side - kernel) // stride + 1
        sums.append(side * side * kernel * kernel * depth * channels)
        depth = channels
    first, last = itertools.pairwise((depth * side * side, *task.widths))
    network.extend([nn.Flatten(), nn.Linear(*first), nn.ReLU(inplace=True), nn.Linear(*last)])
    sums += [math.prod(first), math.prod(last)]
    return network, sums


def flops(task: Task, is_whole_run: bool) -> int:
    """Returns the floating-point operations for each update. The images get no gradient."""
    sums = network_of(task)[1]
    update = task.batch * ((task.forward_passes + 2) * sum(sums) - sums[0])
    return 2 * (update + task.other_rows * sum(sums) if is_whole_run else update)


def torch_update(task: Task, layout: torch.memory_format, compiles: bool) -> Callable[[], None]:
    online = network_of(task)[0].to(memory_format=layout)  # type: ignore[call-overload]
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), fused=True)
    now, later = torch.randint(2, (2, task.batch, *task.image), dtype=torch.uint8)
    action, reward = torch.randint(3, (task.batch, 1)), torch.randn(task.batch, 1)

    def floats(images: Tensor) -> Tensor:
        return images.contiguous(memory_format=layout) * (1 / 255)

    def ppo_loss() -> Tensor:
        logits, value = online(floats(now)).split(3, 1)
        log_probs = logits.log_softmax(1)
        ratio = (log_probs.gather(1, action) + math.log(3)).exp()
        gain = torch.minimum(ratio * reward, ratio.clamp(0.8, 1.2) * reward).mean()
        entropy = -(log_probs.exp() * log_probs).sum(1).mean()
        loss: Tensor = 0.25 * functional.mse_loss(value, reward) - gain - 0.01 * entropy
        return loss

    def q_loss() -> Tensor:
        with torch.no_grad():
            images = floats(later)
            best = target(images).gather(1, online(images).argmax(1, keepdim=True))
        return functional.huber_loss(online(floats(now)).gather(1, action), reward + 0.95 * best)

    loss = ppo_loss if task is MINATAR else q_loss
    loss = torch.compile(loss) if compiles else loss

    def update() -> None:
        optimizer.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10)
        optimizer.step()

    update()
    return update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", help="the Python of another installation of hucc")
    parser.add_argument("--eager", action="store_true", help="leaves out torch.compile")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    sides = [("baseline", options.baseline, "float32")] if options.baseline else []
    sides.append(("hucc", sys.executable, "float32"))
    if _native.bfloat16_instruction_set():
        sides.append(("hucc in bfloat16", sys.executable, "bfloat16"))
    rows = []
    for task in (MINATAR, PONG):
        runs = {name: hucc_rate(python, task, precision) for name, python, precision in sides}
        loops = {
            f"torch's updates alone, {name}, {'compiled' if compiles else 'eager'}": rate(
                torch_update(task, layout, compiles), 1
            )
            for name, layout in (
                ("channels first", torch.contiguous_format),
                ("channels last", torch.channels_last),
            )
            for compiles in ([False] if options.eager else [False, True])
        }
        best, first = max(loops, key=loops.__getitem__), next(iter(runs.values()))
        alone = {"hucc's updates alone": update_rate(task), best: loops[best]}
        for name, found in (runs | alone).items():
            share = found * flops(task, is_whole_run=name in runs) / peak_flops()
            rows.append([task.name, name, f"{found:.0f}", f"{found / first:.2f}", f"{share:.0%}"])
    header = ["Task", "Run by", "Updates a second", "Ratio", "Share of float32 arithmetic"]
    print_table(header, rows, "pixels")


if __name__ == "__main__":
    main()
