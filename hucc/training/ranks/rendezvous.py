"""How the ranks of a launched run find each other.

Rank 0 serves a TCPStore, and writes its address in the run's folder. torch's FileStore would need
flock, which some cluster file systems lack.
"""

import contextlib
import fcntl
import os
import socket
import struct
import time
from datetime import timedelta
from pathlib import Path

from torch.distributed import TCPStore  # type: ignore[attr-defined]

from hucc.core.errors import RankError
from hucc_launch.interface import FINAL_STATES, RunFolder, write_text

# For every rank to start, and to load its replay.
START_UP = timedelta(minutes=30)
_GET_INTERFACE_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def meet(run_dir: Path, rank: int, count: int) -> TCPStore:
    """The store that all `count` ranks of this job step share."""
    names = "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"
    path = run_dir / "-".join([".ranks", *(os.environ.get(name, "0") for name in names)])
    if rank > 0:
        host, port = _await_address(path)
        return TCPStore(host, port, count, is_master=False, timeout=START_UP)
    for stale in run_dir.glob(".ranks-*"):
        stale.unlink(missing_ok=True)
    family, _, _, _, address = socket.getaddrinfo(_own_host(), 0, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family)  # torch's own listens everywhere
    host, port = listener.getsockname()[:2]
    store = TCPStore(
        host,
        port,
        count,
        is_master=True,
        timeout=START_UP,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=False,  # whose server takes no socket in older releases of torch
    )
    write_text(path, f"{host} {port}\n")
    return store


def _own_host() -> str:
    """Where gloo listens too: on the interface that GLOO_SOCKET_IFNAME names, or by host name."""
    if interface := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]:
        with contextlib.suppress(OSError), socket.socket() as probe:  # it may have only IPv6
            request = struct.pack("256s", interface.encode())
            return socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24])
    try:
        socket.getaddrinfo(socket.gethostname(), 0)
    except socket.gaierror:
        return "localhost"
    return socket.gethostname()


def _await_address(path: Path) -> tuple[str, int]:
    deadline = time.monotonic() + START_UP.total_seconds()
    while not path.exists():
        if RunFolder(path.parent).record().get("state") in FINAL_STATES:
            raise SystemExit(0)  # rank 0 had no reason to start
        if time.monotonic() > deadline:
            raise RankError(f"rank 0 has not started in {START_UP}.")
        time.sleep(0.1)
    host, port = path.read_text().split()
    return host, int(port)
