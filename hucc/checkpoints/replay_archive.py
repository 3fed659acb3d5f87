"""Saves a run's replays as append-only chunk files, which are written in the background.

Rows never change once stored, so a checkpoint only has to write the priorities and the rows that
were added since the last chunk.
"""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hucc import _native
from hucc.core.array_files import read_arrays, write_arrays
from hucc.replay.writers import MAIN
from hucc_launch.common.errors import one_line
from hucc_launch.folders.checkpoints import written_by_hucc

log = logging.getLogger(__name__)

CHUNK_BYTES = 64 << 20
_POLL_S = 0.25


class ReplayArchive:
    def __init__(self, replays: Mapping[str, _native.Replay], folder: Path) -> None:
        self._replays = replays
        self._folder = folder
        # Items are saved before steps, so every step that a saved item covers is also saved.
        self._rings = {
            ring if name == MAIN else f"{name}.{ring}": getattr(replay, ring)
            for name, replay in replays.items()
            for ring in ("items", "steps")
        }
        self._chunks: dict[str, list[dict[str, Any]]] = {name: [] for name in self._rings}
        self._protected: set[str] = set()  # files that a checkpoint refers to
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._write_in_background, name="replay archive", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()

    def save(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Writes the rows that are not yet on disk, and returns the arguments for `restore`.

        Returns:
            Each replay's sampling index and counters, and each ring buffer's list of chunks. The
                caller stores both in the checkpoint.
        """
        with self._lock:
            indices = {
                name: {
                    "index": each.save_index(),
                    "inserted": each.inserted,
                    "sampled": each.sampled,
                }
                for name, each in self._replays.items()
            }
            rings = {}
            for name, ring in self._rings.items():
                end = ring.bounds()[1]
                while self._write_chunk(name, end, whole_only=False):
                    pass
                rings[name] = {"end": end, "chunks": list(self._chunks[name])}
            self._protected |= files_of(rings)
            return indices, rings

    def restore(self, indices: dict[str, Any], rings: dict[str, Any]) -> None:
        for name, ring in self._rings.items():
            self._chunks[name] = chunks = list(rings[name]["chunks"])
            ring.restart_at(chunks[0]["first"] if chunks else rings[name]["end"])
            for chunk in chunks:
                ring.append(read_arrays(self._folder / chunk["file"]))
        for name, replay in self._replays.items():
            index = indices[name]["index"]
            replay.restore_index(
                index["first"].item(), index["masses"], index["largest_mass"].item(), index["rng"]
            )
            replay.count(indices[name]["inserted"], indices[name]["sampled"])

    def keep_only(self, files: Iterable[str]) -> None:
        """Deletes every chunk that is not in `files` and whose rows have all left the replay."""
        with self._lock:
            self._protected = set(files)
            self._delete_unused()

    def _write_in_background(self) -> None:
        try:
            while not self._closing.wait(_POLL_S):
                while not self._closing.is_set() and self._write_whole_chunks():
                    pass
        except OSError as error:
            log.warning("The replay will be saved only at checkpoints: %s", one_line(error))

    def _write_whole_chunks(self) -> bool:
        with self._lock:
            wrote = [
                self._write_chunk(name, ring.bounds()[1], whole_only=True)
                for name, ring in self._rings.items()
            ]
            if any(wrote):
                self._delete_unused()
            return any(wrote)

    def _write_chunk(self, name: str, end: int, whole_only: bool) -> bool:
        """Writes a ring's next chunk, up to the id `end`. Returns whether it wrote one."""
        ring, chunks = self._rings[name], self._chunks[name]
        oldest = ring.bounds()[0]
        chunks[:] = [chunk for chunk in chunks if chunk["end"] > oldest]
        first = chunks[-1]["end"] if chunks else oldest
        size = max(1, CHUNK_BYTES // max(1, ring.row_bytes))
        if ring.row_bytes == 0 or end - first < (size if whole_only else 1):
            return False

        copied_from, rows = ring.copy(first, min(first + size, end))
        if copied_from > first:  # the actors overtook the writer and evicted all earlier rows
            chunks.clear()
        count = len(next(iter(rows.values())))
        # A resumed run can reuse ids for different rows, so the name needs a random suffix.
        file = f"{name}-{copied_from:015d}-{os.urandom(4).hex()}.npz"
        self._folder.mkdir(exist_ok=True)
        write_arrays(self._folder / file, rows)
        chunks.append({"file": file, "first": copied_from, "end": copied_from + count})
        return True

    def _delete_unused(self) -> None:
        live = {chunk["file"] for chunks in self._chunks.values() for chunk in chunks}
        for path in written_by_hucc(self._folder):
            if path.name not in live and path.name not in self._protected:
                path.unlink(missing_ok=True)


def files_of(rings: dict[str, Any]) -> set[str]:
    """Returns the names of the chunk files that a checkpoint's `replay_rings` refers to."""
    return {chunk["file"] for ring in rings.values() for chunk in ring["chunks"]}
