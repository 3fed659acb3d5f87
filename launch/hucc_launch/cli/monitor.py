import getpass
import importlib.util
import logging
import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from hucc_launch.cli.parser import Parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM
from hucc_launch.monitor.access import HOST, LocalServer, hide_output
from hucc_launch.monitor.assets import install_assets, package_folder, require_assets
from hucc_launch.monitor.dashboard import Dashboard
from hucc_launch.monitor.sinks import VISDOM_PORT, Server, login_from_environment
from hucc_launch.monitor.windows import env_name
from hucc_launch.results.sweep_view import SweepView

_INTERVAL_S = 2.0
_FOLDER_WAIT_S = 60


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog=f"{PROGRAM} monitor", description="Shows a sweep, or a run, live on a Visdom page."
    )
    add = parser.add_argument
    add("dir", type=Path, nargs="?", metavar="DIR", help="a sweep or run folder, even if empty")
    add("--port", type=int, help="by default the first free one from 8097")
    add("--host", help="uses the Visdom server on this host instead of starting one")
    add("--env", help="the Visdom environment (default: main, or DIR's name with --host)")
    add(
        "--login",
        action="store_true",
        help="uses Visdom's login in place of a token: VISDOM_USERNAME and VISDOM_PASSWORD, or "
        "else your user name and a new password",
    )
    add("--setup", action="store_true", help="fetches the page's scripts with npm, and exits")
    add("--tensorboard", action="store_true", help="starts TensorBoard in place of Visdom")
    options = parser.parse_args(arguments)
    if options.tensorboard and (options.host or options.env or options.login):
        parser.error("--host, --env and --login are Visdom's, and do not apply to --tensorboard")
    if options.setup:
        return install_assets()
    if options.dir is None:
        parser.error("DIR is required")
    if not _appears(options.dir):
        parser.error(f"there is no folder {options.dir}")

    os.nice(10)  # give priority to training on the same machine
    login = login_from_environment() if options.login else None
    if options.login and not login:
        if options.host:
            raise LaunchError("--login: set VISDOM_PASSWORD to the password of the --host server.")
        login = os.environ.get("VISDOM_USERNAME") or getpass.getuser(), secrets.token_urlsafe(12)
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the server's folder is deleted
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    view = SweepView(options.dir)
    if options.host:
        package_folder("visdom")  # raises if it is not installed
        sink = Server(options.host, options.port or VISDOM_PORT, login)
        env = env_name(options.env or options.dir.resolve().name)
        print(f"Sending to Visdom at {sink}, in the environment {env}")
        return _follow(Dashboard(view, sink, env).refresh)
    logging.disable(logging.ERROR)  # the servers' own logs would bury the address
    if options.tensorboard:
        if importlib.util.find_spec("tensorboard") is None:
            raise LaunchError("--tensorboard: it is not installed. Run: pip install tensorboard")
        from hucc_launch.monitor.tensorboard import LocalTensorBoard

        with closing(LocalTensorBoard(view, options.port)) as board:
            _announce(board)
            return _follow(view.refresh, board.publish)
    require_assets()
    from hucc_launch.monitor.server import LocalVisdomServer

    with closing(LocalVisdomServer(options.port, login)) as own:
        _announce(own, f"env/{env_name(options.env)}" if options.env else "", login)
        sink = Server(HOST, own.port, login, own.token)
        return _follow(Dashboard(view, sink, options.env or "main").refresh)


def _appears(folder: Path) -> bool:
    """Waits for a folder that a command in another terminal may be about to make."""
    deadline = time.monotonic() + _FOLDER_WAIT_S
    if not folder.exists():
        print(f"There is no folder {folder} yet. Waiting up to {_FOLDER_WAIT_S} s.", flush=True)
    while not folder.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    return folder.is_dir()


def _announce(server: LocalServer, path: str = "", login: tuple[str, str] | None = None) -> None:
    hide_output()
    port, query = server.port, f"?token={server.token}" if server.token else ""
    print(f"Open http://{HOST}:{port}/{path}{query}")
    tunnel = f"ssh -N -L {port}:{HOST}:{port} {getpass.getuser()}@{socket.gethostname()}"
    print(f"From another machine, first run: {tunnel}")
    if login:
        password = "in VISDOM_PASSWORD" if os.environ.get("VISDOM_PASSWORD") else login[1]
        print(f"Log in as {login[0]} with the password {password}")
    else:
        print("The token in the address keeps other users out.")
    print("Ctrl-C ends it.", flush=True)


def _follow(*steps: Callable[[], None]) -> None:
    said = ""
    while True:
        start, trouble = time.monotonic(), ""
        try:
            for step in steps:
                step()
        except (OSError, LaunchError) as error:
            trouble = f"{str(error).partition('. ')[0].rstrip('.')}. Still trying."
        if trouble != said:
            print(trouble or "The page is up to date.", flush=True)
            said = trouble
        time.sleep(max(_INTERVAL_S, time.monotonic() - start))  # use at most half of a core
