"""What `hucc eval` and `hucc collect` share: a checkpoint, its overrides, and how it acts."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hucc.core.errors import ConfigError
from hucc_launch.common.settings import is_under, key_of

if TYPE_CHECKING:
    from hucc.evaluation.policy import SavedPolicy

_TRAINING_KEYS = (
    *("optim", "replay", "init_from", "init_parts", "final_updates", "max_time_s"),
    "stop_at_return",
    *("callbacks", "eval.interval", "log", "video", "visdom", "checkpoint"),
    *("state_count_bonus", "dump_state_counts"),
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


def load(
    options: argparse.Namespace, overrides: list[str], unused: Sequence[str] = ()
) -> "SavedPolicy":
    """Returns a clone of the policy. It refuses to override the keys of training, or `unused`."""
    import torch

    from hucc.evaluation.policy import load_policy

    unused = [*_TRAINING_KEYS, *unused]
    if not options.explore:  # exploration follows a schedule
        unused.append("max_steps")
    if keys := [key for key in map(key_of, overrides) if is_under(key, unused)]:
        raise ConfigError(f"{keys[0]}: only training uses this key. Remove it.")
    torch.set_num_threads(1)
    return load_policy(options.run).clone(*overrides, device=options.device)
