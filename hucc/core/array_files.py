"""Stores nested state in one .npz file, as arrays plus a JSON manifest of all other values.

Nothing is pickled, so reading a file never runs code. The zip format checksums every entry.
"""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hucc.core.damaged_files import opened
from hucc.core.spaces import Array, Arrays
from hucc_launch.common.files import atomic_file

MANIFEST = "manifest.json"


def write_arrays(path: Path, arrays: Mapping[str, Array], manifest: str | None = None) -> None:
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        if manifest is not None:
            archive.writestr(MANIFEST, manifest)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)


def read_arrays(path: Path) -> Arrays:
    with opened(path) as archive:
        names = (entry.removesuffix(".npy") for entry in archive.namelist())
        return {name: _read_array(archive, name) for name in names}


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """Writes `state`, which nests dicts, lists and tuples of numbers, text, arrays and tensors."""
    arrays: Arrays = {}
    manifest = json.dumps(_encode(state, "", arrays))
    write_arrays(path, arrays, manifest)


def require_savable(state: Any) -> None:
    """Raises TypeError if `write_state` could not write this value."""
    _encode(state, "state", {})


def read_state(path: Path, *keys: str, **defaults: Any) -> dict[str, Any]:
    """Returns the whole state, or only the given top-level keys. A file may lack `defaults`."""
    with opened(path) as archive:
        manifest = defaults | json.loads(archive.read(MANIFEST))
        return {
            key: _decode(manifest[key], lambda name: _read_array(archive, name))
            for key in keys or manifest
        }


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as entry:
        array = np.lib.format.read_array(entry, allow_pickle=False)
        # zipfile verifies the checksum at the entry's end, which a damaged shape might not reach.
        entry.read()
        return array


def _encode(value: Any, path: str, arrays: Arrays) -> Any:
    def inner(key: object, item: Any) -> Any:
        return _encode(item, f"{path}/{key}" if path else str(key), arrays)

    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return value.item()
        case np.ndarray():
            name = path if path not in arrays else f"{path}~{len(arrays)}"
            arrays[name] = value
            return {"$array": name}
        case torch.Tensor() if value.dtype == torch.bfloat16:  # NumPy has no such dtype
            return {"$bfloat16": _encode(value.view(torch.int16), path, arrays)}
        case torch.Tensor():
            return {"$tensor": _encode(value.numpy(force=True), path, arrays)}
        case list():
            return [inner(index, item) for index, item in enumerate(value)]
        case tuple():
            return {"$tuple": _encode(list(value), path, arrays)}
        case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: inner(key, item) for key, item in value.items()}
        case Mapping():
            return {"$pairs": [[inner("key", k), inner(k, item)] for k, item in value.items()]}
    raise TypeError(f"{path} is a {type(value).__name__}, which a checkpoint cannot hold")


def _decode(value: Any, read: Callable[[str], Array]) -> Any:
    match value:
        case list():
            return [_decode(item, read) for item in value]
        case {"$array": name}:
            return read(name)
        case {"$bfloat16": bits}:
            return _decode(bits, read).view(torch.bfloat16)
        case {"$tensor": array}:
            return torch.from_numpy(_decode(array, read))
        case {"$tuple": items}:
            return tuple(_decode(items, read))
        case {"$pairs": pairs}:
            return dict(_decode(pairs, read))
        case dict():
            return {key: _decode(item, read) for key, item in value.items()}
    return value
