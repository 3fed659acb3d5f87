from collections.abc import Sequence
from pathlib import Path

from hucc_launch.cli.parser import Parser
from hucc_launch.common.text import PROGRAM, counted
from hucc_launch.remote.fetching import fetch
from hucc_launch.remote.host import Address


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog=f"{PROGRAM} fetch",
        description="Copies what a report needs from another machine. Repeat it for what is new.",
    )
    add = parser.add_argument
    add("source", metavar="NAME:DIR", help="a host, and a sweep's or a run's folder there")
    add("folder", type=Path, nargs="?", metavar="FOLDER", help="default: DIR, or its last part")
    add("--checkpoints", action="store_true", help="also copies all else that the runs have saved")
    options = parser.parse_intermixed_args(arguments)
    if not (address := Address.parse(options.source)):
        parser.error(f"{options.source} is not NAME:DIR, or is a path on this machine")
    there = Path(address.folder)
    if not options.folder and there.name in ("", "~", ".."):
        parser.error(f"name a FOLDER for {address}")
    is_elsewhere = there.is_absolute() or {"~", ".."} & set(there.parts)
    folder = options.folder or (Path(there.name) if is_elsewhere else there)
    listing = fetch(address, folder, options.checkpoints)
    going = f", of which {len(listing['live']):,} had not ended" if listing["live"] else ""
    print(f"{folder} has {counted(listing['runs'], 'run')} from {address.host}{going}.")
