"""The sweep's lock, where flock holds on one node only or fails."""

import errno
import fcntl
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from helpers import run

from hucc_launch.common import files, lease
from hucc_launch.common.files import LockedError
from hucc_launch.jobs.sweep import Sweep


def test_one_at_a_time_has_a_sweep_although_flock_lets_everyone_in(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(lease, "_POLL_S", 0.001)
    count = [0]

    def add(_):
        with Sweep(tmp_path).submitting(changes_runs=False):
            before = count[0]
            time.sleep(0.001)
            count[0] = before + 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(60)))
    assert count == [60]
    assert [each.name for each in (tmp_path / ".hucc/lease").iterdir()] == ["free"]


def test_a_holder_that_was_killed_on_this_machine_is_not_waited_for(tmp_path):
    script = (
        "import os, pathlib, sys; from hucc_launch.common.lease import leased\n"
        "with leased(pathlib.Path(sys.argv[1]), 0): os._exit(0)"
    )
    run(sys.executable, "-c", script, tmp_path / "lease")
    (left,) = (tmp_path / "lease").iterdir()
    with lease.leased(tmp_path / "lease", wait_s=0):
        assert left.name != "free"
        assert not left.exists()


def test_the_lease_of_a_lost_node_expires_after_a_minute(simulated, tmp_path):
    (tmp_path / "lease").mkdir()
    (tmp_path / "lease" / "elsewhere.1.ab").touch()
    with lease.leased(tmp_path / "lease", wait_s=600):
        assert 60 < simulated.cluster.now < 61


def test_a_slow_holder_keeps_its_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_S", 0.01)
    monkeypatch.setattr(lease, "_EXPIRY_S", 0.7)
    with (
        lease.leased(tmp_path / "lease", wait_s=0),
        pytest.raises(LockedError),
        lease.leased(tmp_path / "lease", wait_s=1),
    ):
        pass


def test_only_an_error_that_means_no_locks_lets_a_block_run_unlocked(tmp_path, monkeypatch):
    def is_locked_after(*codes):
        errors = [OSError(code, os.strerror(code)) for code in codes]
        flock = mock.Mock(side_effect=[*errors, mock.DEFAULT, mock.DEFAULT], wraps=fcntl.flock)
        with mock.patch.object(fcntl, "flock", flock):
            return files.is_locked(tmp_path / "lock")

    with files.locked(tmp_path / "lock"):
        assert is_locked_after(errno.EIO)
        assert not is_locked_after(errno.ENOSYS)
        with pytest.raises(OSError, match=os.strerror(errno.ENOMEM)):
            is_locked_after(errno.ENOMEM)
