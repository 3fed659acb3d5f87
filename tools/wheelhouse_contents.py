"""What a wheelhouse holds, worked out from pyproject.toml.

This module also runs on the offline node, so it imports only the standard library.
"""

import hashlib
import json
import os
import platform
import re
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[1]
WHEELHOUSE = ROOT / "wheelhouse"

# The node's environment must already have these. They are never downloaded.
PROVIDED = ("torch", "numpy")
# torch requires these, so the node has them too. Other packages in the wheelhouse require some.
TORCH_DEPENDENCIES = (
    "filelock",
    "fsspec",
    "jinja2",
    "markupsafe",
    "mpmath",
    "networkx",
    "setuptools",
    "sympy",
    "typing-extensions",
)
# Only reports and the live page need these, so they are included only on request.
OPTIONAL = ("matplotlib", "pandas", "plotly", "scipy", "visdom")
TEST_REQUIREMENTS = ("pytest", "pytest-timeout")


class WheelhouseError(Exception):
    """A failure whose message tells the user what to do."""


@dataclass(frozen=True)
class Manifest:
    """Describes a complete wheelhouse.

    Attributes:
        python: The Python version that the wheels are for, such as "3.12".
        machine: The CPU architecture that the wheels are for.
        glibc: The version of glibc against which hucc's own wheel was built.
        source_digest: The `source_digest` of the code in hucc's own wheel, or None without one.
    """

    python: str
    machine: str
    glibc: str
    source_digest: str | None

    def write(self, wheelhouse: Path) -> None:
        (wheelhouse / "manifest.json").write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def read_for_this_python(cls, wheelhouse: Path) -> Self:
        """Reads the manifest, and raises if this interpreter cannot use the wheels."""
        python, machine = ".".join(platform.python_version_tuple()[:2]), platform.machine()
        remedy = (
            f"Run `make wheelhouse NODE_PYTHON={python}` on an {machine} machine with internet "
            "access, and copy the folder here."
        )
        try:
            manifest = cls(**json.loads((wheelhouse / "manifest.json").read_text()))
        except (OSError, ValueError, TypeError):
            raise WheelhouseError(f"{wheelhouse} is missing or incomplete. {remedy}") from None
        if (manifest.python, manifest.machine) != (python, machine):
            raise WheelhouseError(
                f"{wheelhouse} is for Python {manifest.python} on {manifest.machine}, but this is "
                f"Python {python} on {machine}. {remedy}"
            )
        return manifest

    def reason_to_compile(self, checkout: Path) -> str | None:
        """Returns why hucc's prebuilt wheel cannot be used here, or None if it can."""
        if self.source_digest is None:
            return "the wheelhouse has no prebuilt wheel of hucc"
        if self.source_digest != source_digest(checkout):
            return "the checkout has changed since the wheel of hucc was built"
        if _version_numbers(platform.libc_ver()[1]) < _version_numbers(self.glibc):
            return f"the wheel of hucc was built against a newer glibc ({self.glibc})"
        return None


def runtime_requirements(checkout: Path, extras: Sequence[str] = ()) -> list[str]:
    """Returns hucc's direct requirements, without the provided and the optional ones.

    Args:
        checkout: The folder that holds pyproject.toml.
        extras: Names of hucc's extras, or of packages in `OPTIONAL`, to include.
    """
    project = _pyproject(checkout)["project"]
    groups = project["optional-dependencies"]
    known = {*groups, *OPTIONAL}
    if unknown := set(extras) - known:
        raise WheelhouseError(
            f"There is no extra named {min(unknown)}. Choose from {', '.join(sorted(known))}."
        )
    left_out = {*PROVIDED, *TORCH_DEPENDENCIES, *(set(OPTIONAL) - set(extras))}
    wanted = [*project["dependencies"], *(line for name in extras for line in groups.get(name, ()))]
    return [line for line in wanted if _package_name(line) not in left_out]


def provided_requirements(checkout: Path) -> list[str]:
    """Returns hucc's requirements on the packages in `PROVIDED`, such as "torch>=2.4"."""
    dependencies = _pyproject(checkout)["project"]["dependencies"]
    return [line for line in dependencies if _package_name(line) in PROVIDED]


def build_requirements(checkout: Path) -> list[str]:
    """Returns the packages that compile hucc, except CMake, whose wheel is too large."""
    return [*_pyproject(checkout)["build-system"]["requires"], "ninja"]


def source_digest(checkout: Path) -> str:
    """Returns a hash of every file from which hucc's wheel is built."""
    settings = _pyproject(checkout)["tool"]["scikit-build"]
    files = [checkout / "pyproject.toml"]
    for folder in (settings["cmake"]["source-dir"], *settings["wheel"]["packages"].values()):
        for parent, _, names in os.walk(checkout / folder, followlinks=True):
            files += [Path(parent, name) for name in names if not _is_generated(name)]
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(os.fsencode(path.relative_to(checkout)))
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _is_generated(name: str) -> bool:
    """Says whether git ignores such a file, so that a copy of the checkout may lack it."""
    return name.startswith(".") or name.endswith(".pyc") or name == "_native.pyi"


def _pyproject(checkout: Path) -> dict[str, Any]:
    return tomllib.loads((checkout / "pyproject.toml").read_text())


def _package_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
