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
from hucc_launch.common.files import write_text
from hucc_launch.folders.run_folder import RunFolder

# The time allowed for every rank to start and to load its replay.
START_UP_TIMEOUT = timedelta(minutes=30)
_GET_INTERFACE_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def meet(run_dir: Path, rank: int, count: int) -> TCPStore:
    """Returns the store that all `count` ranks of this job step share."""
    names = "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"
    path = run_dir / "-".join([".ranks", *(os.environ.get(name, "0") for name in names)])
    if rank > 0:
        host, port = _await_address(path)
        return TCPStore(host, port, count, is_master=False, timeout=START_UP_TIMEOUT)
    for stale in run_dir.glob(".ranks-*"):
        stale.unlink(missing_ok=True)
    family, _, _, _, address = socket.getaddrinfo(_own_host(), 0, type=socket.SOCK_STREAM)[0]
    # By default, TCPStore would listen on every interface.
    listener = socket.create_server(address, family=family)
    host, port = listener.getsockname()[:2]
    store = TCPStore(
        host,
        port,
        count,
        is_master=True,
        timeout=START_UP_TIMEOUT,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
        use_libuv=False,  # in older torch, the libuv server cannot take an existing socket
    )
    write_text(path, f"{host} {port}\n")
    return store


def _own_host() -> str:
    """Returns the address that gloo uses too: GLOO_SOCKET_IFNAME's, or else the host name."""
    if interface := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]:
        with contextlib.suppress(OSError), socket.socket() as probe:  # it may be IPv6-only
            request = struct.pack("256s", interface.encode())
            return socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24])
    try:
        socket.getaddrinfo(socket.gethostname(), 0)
    except socket.gaierror:
        return "localhost"
    return socket.gethostname()


def _await_address(path: Path) -> tuple[str, int]:
    deadline = time.monotonic() + START_UP_TIMEOUT.total_seconds()
    while not path.exists():
        if RunFolder(path.parent).record().state.is_final:
            raise SystemExit(0)  # the run has already ended, so rank 0 will not start
        if time.monotonic() > deadline:
            raise RankError(f"rank 0 has not started within {START_UP_TIMEOUT}.")
        time.sleep(0.1)
    host, port = path.read_text().split()
    return host, int(port)
