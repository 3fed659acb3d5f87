"""Reads on a network disk, which can fail for a moment."""

import errno
import itertools
import os
from pathlib import Path
from unittest import mock

import pytest

from hucc_launch.common import files


@pytest.fixture
def failing(monkeypatch, tmp_path):
    """Returns a JSON file whose next reads fail with these error numbers."""
    (path := tmp_path / "run.json").write_text('{"format": 1}')
    monkeypatch.setattr(files.time, "sleep", lambda _: None)

    def fail(*codes):
        errors = [OSError(code, "injected") for code in codes]
        opening = mock.Mock(side_effect=[*errors, mock.DEFAULT], wraps=path.open)
        monkeypatch.setattr(Path, "open", opening)
        return path

    return fail


def test_a_stale_handle_is_read_again(failing):
    assert files.read_versioned(failing(errno.ESTALE, errno.EIO), 1) == {"format": 1}


def test_a_tail_is_read_again_too(failing):
    assert files.read_tail(failing(errno.ESTALE), 2) == b"1}"


@pytest.mark.parametrize("codes", [[errno.ESTALE] * 7, [errno.EACCES]])
def test_a_lasting_error_is_raised(failing, codes):
    with pytest.raises(OSError, match="injected"):
        files.read_versioned(failing(*codes), 1)


@pytest.mark.parametrize("call", ["open", "stat"])
def test_stale_records_fail_no_run_and_stall_no_search(simulated, monkeypatch, call):
    real, calls, errors = getattr(Path, call), itertools.count(), []

    def stale(path, *arguments, **named):
        if path.name == "run.json" and os.access(path, os.F_OK) and next(calls) % 5 == 0:
            errors.append(OSError(errno.ESTALE, "Stale file handle", str(path)))
            raise errors[-1]
        return real(path, *arguments, **named)

    search = "hydra.sweeper.samples=12", "hydra.sweeper.max_hours=9", "x=interval(-5,5)"
    simulated.launch(*search, "seed=0,1", "steps=5", workers=3, maximize="true")
    simulated.cluster.deadline = 2000
    with monkeypatch.context() as patch:
        patch.setattr(Path, call, stale)
        waited = simulated.hucc("wait")
    assert len(errors) > 20
    assert "failed" not in waited.output
    assert "The search is over" in waited.output
    assert simulated.column("state") == ["done"] * 24
