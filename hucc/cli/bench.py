import itertools
import json
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from tabulate import tabulate

from hucc.core.errors import ConfigError
from hucc.hydra_ext.composition import compose, quote_text
from hucc_launch.cli.parser import Parser

_COLUMNS = {
    "threads": "threads",
    "envs_per_thread": "envs per\nthread",
    "act_rate": "act\nrate",
    "insert_rate": "insert\nrate",
    "replay_size": "replay\nsize",
    "act_rate_sampling": "sampling:\nact rate",
    "insert_rate_sampling": "sampling:\ninsert rate",
    "replay_size_sampling": "sampling:\nreplay size",
    "sample_rate": "sample\nrate",
}


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc bench",
        description="Measures the actors' environment steps per second, without a learner: first "
        "alone, then while another thread samples the replay and updates priorities.",
        epilog="example: hucc bench experiment=bench_cartpole actors.threads=1,2 "
        "actors.envs_per_thread=96,384",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        help="config overrides, as for train; list several values to compare them",
    )
    parser.add_argument(
        "--window-s",
        type=float,
        default=0.5,
        help="seconds per window; each phase runs six and measures the last three (default 0.5)",
    )
    parser.add_argument("--config-dir", type=Path, help="a folder of your own groups and presets")
    parser.add_argument(
        "--json", action="store_true", help="prints one JSON object, or a list for several settings"
    )
    options = parser.parse_intermixed_args(arguments)
    if not options.window_s > 0:
        parser.error("--window-s should be more than 0")

    choices = [_values_of(override) for override in options.overrides]
    settings = list(itertools.product(*choices))
    configs = [compose(*setting, config_dir=options.config_dir) for setting in settings]

    from hucc.tools.bench import measure_act_rate

    results = [measure_act_rate(config, options.window_s) for config in configs]
    if options.json:
        rows = [row | {"overrides": s} for row, s in zip(results, settings, strict=True)]
        print(json.dumps(rows[0] if len(rows) == 1 else rows))
        return
    others = [
        index
        for index, values in enumerate(choices)
        if len(values) > 1 and not values[0].startswith(("actors.threads=", "actors.envs_per"))
    ]
    cells = [
        [*(round(row[name]) for name in _COLUMNS), *(setting[index] for index in others)]
        for setting, row in zip(settings, results, strict=True)
    ]
    print(tabulate(cells, [*_COLUMNS.values(), *("" for _ in others)], "plain", intfmt=","))


def _values_of(override: str) -> list[str]:
    try:
        parsed = OverridesParser.create().parse_override(quote_text(override))
    except HydraException as error:
        raise ConfigError(f"{override}: should have the form key=value.") from error
    if not parsed.is_sweep_override():
        return [override]
    return [f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()]
