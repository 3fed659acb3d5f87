"""Installs the checkout's hucc from the wheelhouse into a new virtual environment, offline.

The new environment borrows torch and numpy from the interpreter that runs this script, and does
not change that interpreter's own packages.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from wheelhouse_contents import (
    PROVIDED,
    ROOT,
    TEST_REQUIREMENTS,
    WHEELHOUSE,
    Manifest,
    WheelhouseError,
    provided_requirements,
    runtime_requirements,
)

# Runs in the new environment, which has `packaging`. pip would also insist on the exact versions of
# torch's CUDA packages, which some nodes replace on purpose.
_CHECK_VERSIONS = """
import sys
from importlib.metadata import version
from packaging.requirements import Requirement

for wanted in map(Requirement, sys.argv[1:]):
    if not wanted.specifier.contains(found := version(wanted.name), prereleases=True):
        sys.exit(f"This node has {wanted.name} {found}, but hucc needs {wanted}.")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path, help="the environment's folder, which must not exist")
    venv = parser.parse_args().venv.absolute()
    if venv.exists():
        raise WheelhouseError(f"{venv} already exists. Delete it, or choose another folder.")
    require_provided_packages()
    reason = Manifest.read_for_this_python(WHEELHOUSE).reason_to_compile(ROOT)
    if reason:
        print(f"Compiling hucc, because {reason}.", flush=True)
        _require_build_tools(reason)

    python = create_borrowing_venv(venv)
    # Installing the files themselves gives the same versions on every node. The requirements are
    # listed too, so that pip reports any that were added after the wheelhouse was made.
    own = sorted(WHEELHOUSE.glob("hucc-*.whl"))
    others = sorted(set(WHEELHOUSE.glob("*.whl")) - set(own))
    _run(
        [*_pip_install(python), *others, *runtime_requirements(ROOT), *TEST_REQUIREMENTS],
        "pip could not install hucc's requirements, and names the package in its output. Run "
        "`make wheelhouse` again, or upgrade that package on the node if it belongs to torch.",
    )
    _run(
        [python, "-c", _CHECK_VERSIONS, *provided_requirements(ROOT)],
        f"hucc needs {' and '.join(provided_requirements(ROOT))}. Upgrade them on the node.",
    )
    build_dir = ROOT / "build" / f"offline-{sys.implementation.cache_tag}"
    checkout = ["--no-build-isolation", f"--config-settings=build-dir={build_dir}", ROOT]
    _run(
        [*_pip_install(python), "--no-deps", "--ignore-installed", *(checkout if reason else own)],
        "pip could not install hucc itself. Its output gives the cause.",
    )
    print(f"Compiled hucc, because {reason}." if reason else "The prebuilt wheel matches the code.")


def require_provided_packages() -> None:
    """Raises unless this interpreter has the packages that the wheelhouse leaves to the node."""
    if missing := [name for name in PROVIDED if not importlib.util.find_spec(name)]:
        raise WheelhouseError(
            f"{sys.executable} cannot import {' or '.join(missing)}. Activate an environment that "
            f"has {' and '.join(PROVIDED)}, or pass its interpreter to make as PYTHON=/path/to/it."
        )


def create_borrowing_venv(venv: Path) -> Path:
    """Creates an environment that also sees this interpreter's packages, and returns its Python.

    `--system-site-packages` would not do, because it skips the packages of a parent venv. The new
    environment's own packages take precedence. The .pth files of the borrowed folders do not run,
    so an editable hucc there cannot replace the one that is installed here.
    """
    _run([sys.executable, "-m", "venv", "--without-pip", venv], f"Could not create {venv}.")
    folders = [Path(entry).resolve() for entry in sys.path]
    borrowed = [each for each in folders if each.is_dir() and each not in (ROOT, ROOT / "tools")]
    packages = next(venv.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("".join(f"{folder}\n" for folder in borrowed))
    return venv / "bin" / "python"


def venv_variables() -> dict[str, str]:
    """Returns environment variables without those that would override the venv's packages."""
    kept = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("PIP_")}
    return kept | {"PIP_CONFIG_FILE": os.devnull}


def _require_build_tools(reason: str) -> None:
    compiler = (os.environ.get("CXX") or "c++").split()[0]
    found = {
        f"a C++20 compiler ({compiler})": shutil.which(compiler),
        "CMake": shutil.which("cmake") or importlib.util.find_spec("cmake"),
        "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if missing := [name for name, is_found in found.items() if not is_found]:
        raise WheelhouseError(
            f"hucc must be compiled here, because {reason}, but this node lacks "
            f"{' and '.join(missing)}. Run `make wheelhouse NODE_PYTHON=/path/to/python` on this "
            "checkout, with an interpreter of the node's version and a glibc that is no newer."
        )


def _pip_install(python: Path) -> list[str | Path]:
    """Returns the start of a command that runs pip directly from its wheel."""
    if not (wheel := next(WHEELHOUSE.glob("pip-*.whl"), None)):
        raise WheelhouseError(f"{WHEELHOUSE} has no wheel of pip. Copy the whole folder again.")
    options = "--quiet", "--no-index", "--no-cache-dir", "--no-warn-conflicts"
    return [python, wheel / "pip", "install", *options, "--no-warn-script-location"]


def _run(command: list[str | Path], failure: str) -> None:
    if subprocess.run(command, env=venv_variables()).returncode:
        raise WheelhouseError(failure)


if __name__ == "__main__":
    try:
        main()
    except WheelhouseError as error:
        sys.exit(f"error: {error}")
