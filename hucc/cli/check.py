import faulthandler
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import hucc
from hucc.cli.arguments import count
from hucc_launch.cli.parser import Parser


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc check",
        description="Steps an env with random actions, without hucc's wrappers, and checks what "
        "training relies on: its bounds and seeding and, for a compiled env, its saved state and "
        "thread safety.",
        epilog="example: hucc check env=native env.library=mountain_car.so",
    )
    parser.add_argument("overrides", nargs="*", help="config overrides that select the env")
    parser.add_argument("--steps", type=count, default=1000, help="steps per check (default 1000)")
    parser.add_argument("--config-dir", type=Path, help="a folder of your own groups and presets")
    parser.add_argument("--include", action="store_true", help="prints the folder of hucc_env.h")
    options = parser.parse_intermixed_args(arguments)
    if options.include:
        print(Path(hucc.__file__).parent / "include")
        return

    from hucc.envs.conformance import Conformance, Fault

    config, faults = hucc.compose(*options.overrides, config_dir=options.config_dir), 0
    faulthandler.enable(2)  # if the env's code crashes, the traceback shows which check was running
    with ExitStack() as stack:
        for name, check in Conformance(config.env, options.steps, stack).checks():
            try:
                verdict = f"ok     {check() or ''}".rstrip()
            except Fault as fault:
                verdict, faults = f"FAULT  {fault}", faults + 1
            print(f"{name:<11}{verdict}", flush=True)
            if faults and name == "sizes":  # further steps would corrupt memory
                break
    if faults:
        raise SystemExit(1)
