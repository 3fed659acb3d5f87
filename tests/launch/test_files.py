"""Reads on a network disk, which can fail for a moment."""

import errno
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
