"""What `hucc eval` and `hucc collect` share: a checkpoint, its overrides, and how it acts."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hucc.core.errors import ConfigError
from hucc_launch.interface import is_under, key_of

if TYPE_CHECKING:
    from hucc.evaluation.policy import SavedPolicy

_TRAINING_KEYS = (
    *("optim", "replay", "init_from", "final_updates", "max_time_s", "stop_at_return"),
    *("callbacks", "eval.interval", "log", "video", "visdom", "checkpoint"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        type=Path,
        metavar="RUN",
        help="a run folder, or a file such as RUN/checkpoints/best.npz",
    )
    parser.add_argument(
        "overrides", nargs="*", help="settings to change, such as seed=1 or env.args.gravity=5"
    )
    parser.add_argument("--explore", action="store_true", help="acts as in training, not greedily")
    parser.add_argument("--device", default="cpu", help="auto, cpu (the default), cuda or cuda:N")


def load(run: Path, overrides: list[str], device: str) -> "SavedPolicy":
    import torch

    from hucc.evaluation.policy import load_policy

    if unused := [key for key in map(key_of, overrides) if is_under(key, _TRAINING_KEYS)]:
        raise ConfigError(f"{unused[0]}: only training uses this key. Remove it.")
    torch.set_num_threads(1)
    return load_policy(run).clone(*overrides, device=device)
