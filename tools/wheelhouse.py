"""`make wheelhouse`: collects the wheels that install hucc on an offline node that has torch.

uv chooses the versions, because pip evaluates environment markers only for the interpreter that
runs it. pip downloads and builds the wheels. The node imports this module too.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELHOUSE = ROOT / "wheelhouse"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# The node has these: torch, NumPy, and what torch requires.
_PROVIDED = ["torch", "numpy", "filelock", "fsspec", "jinja2", "markupsafe", "mpmath", "networkx"]
_PROVIDED += ["setuptools", "sympy", "typing-extensions"]
# Only reports and the live page need these, so they are included only on request.
_OPTIONAL = {"matplotlib", "pandas", "plotly", "scipy", "visdom"}
_BUILD_TOOLS = [*PYPROJECT["build-system"]["requires"], "ninja"]  # CMake's wheel is too large
_GLIBC_MINOR = 28  # as torch's own wheels need
_WORK = ROOT / "build" / "wheelhouse"
_PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
_UV = sys.executable, "-m", "uv"


def requirements(extras: Sequence[str] = ()) -> list[str]:
    """Returns what hucc requires with these extras, without what the node has or can do without."""
    groups = PYPROJECT["project"]["optional-dependencies"]
    if unknown := set(extras) - (known := {*groups, *_OPTIONAL}):
        choices = ", ".join(sorted(known))
        sys.exit(f"error: There is no extra named {min(unknown)}. Choose from {choices}.")
    wanted = [*PYPROJECT["project"]["dependencies"]]
    wanted += [line for name in extras for line in groups.get(name, ())]
    left_out = {*_PROVIDED, *(_OPTIONAL - set(extras))}
    return [line for line in wanted if re.split(r"[^\w-]", line)[0] not in left_out]


def source_digest(checkout: Path = ROOT) -> str:
    """Returns a hash of the files from which hucc's wheel is built, but for generated ones."""
    files = [checkout / "pyproject.toml"]
    for folder in ("native", *PYPROJECT["tool"]["scikit-build"]["wheel"]["packages"].values()):
        for parent, _, names in os.walk(checkout / folder, followlinks=True):
            own = (name for name in names if not re.fullmatch(r"\..*|.*\.pyc|_native\.pyi", name))
            files += [Path(parent, name) for name in own]
    contents = [(str(path.relative_to(checkout)), path.read_bytes()) for path in sorted(files)]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the node's version, such as 3.12, or such an interpreter")
    parser.add_argument("--extras", default="", help="names, separated by commas")
    options = parser.parse_args()
    wanted = requirements(options.extras.replace(",", " ").split())
    version, interpreter = _find_python(options.python or sys.executable)
    folder, digest = _WORK / "new", source_digest()  # the old one stays until this is complete
    shutil.rmtree(folder, ignore_errors=True)
    print(f"Downloading wheels for Python {version}.", flush=True)
    # The node's Python may have neither pip nor ensurepip.
    _download([*wanted, *_BUILD_TOOLS, "pip", "pytest", "pytest-timeout"], version, folder)
    if interpreter:
        print(f"Building hucc with {interpreter}.", flush=True)
        _build_hucc(interpreter, _WORK / version, folder)
    else:
        print(
            f"The node will compile hucc. To do it here, pass NODE_PYTHON=/path/to/python{version}"
        )
    manifest = {"node": [version, platform.machine()], "source": digest if interpreter else None}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(WHEELHOUSE, ignore_errors=True)
    shutil.move(folder, WHEELHOUSE)
    size = sum(each.stat().st_size for each in WHEELHOUSE.iterdir())
    print(f"{WHEELHOUSE} holds {size / 1e6:.1f} MB of wheels for Python {version}.")


def _find_python(request: str) -> tuple[str, str | None]:
    """Returns the minor version, and an interpreter of that version if this machine has one."""
    if match := re.fullmatch(r"(3\.\d+)(\.\d+)?", request):
        command = [*_UV, "python", "find", "--system", "--no-project", match[1]]
        version, found = match[1], subprocess.run(command, capture_output=True, text=True).stdout
    elif found := shutil.which(request) or "":
        version = _run(found, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")
    else:
        sys.exit(f"error: NODE_PYTHON should be a version or an interpreter, not {request!r}.")
    if int(version.partition(".")[2]) < 11:
        sys.exit(f"error: hucc needs Python 3.11 or newer, but NODE_PYTHON is {version}.")
    return version, found.strip() or None


def _download(wanted: Sequence[str], version: str, folder: Path) -> None:
    """Fetches these packages and all that they require, at the tested versions where pinned."""
    machine, tools = platform.machine(), ROOT / "tools"
    # The Visdom for Python 3.11 needs this in order to build.
    building = [f"--build-constraint={tools}/visdom-constraints.txt"] if version == "3.11" else []
    (excluded := _WORK / "excluded.txt").write_text("torch")  # and thus its CUDA packages
    pins = _run(
        *(*_UV, "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"),
        *(f"--python={sys.executable}", f"--python-version={version}", f"--excludes={excluded}"),
        f"--python-platform={machine}-manylinux_2_{_GLIBC_MINOR}",
        *("-c", ROOT / "requirements.txt", "-c", tools / "wheelhouse-constraints.txt"),
        *building,
        *(f"--no-emit-package={name}" for name in _PROVIDED),
        stdin="\n".join(wanted),
    ).splitlines()
    options = "--no-deps", "--ignore-requires-python", *building
    # pip accepts only the exact platform tags that it is given.
    tags = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)), "manylinux2014"]
    node = f"--python-version={version}", *(f"--platform={tag}_{machine}" for tag in tags)
    _run(*_PIP, "download", *options, *node, "-d", folder, *pins)
    for archive in [path for path in folder.iterdir() if path.suffix != ".whl"]:
        before = set(folder.iterdir())
        _run(*_PIP, "wheel", *options, "-w", folder, archive)
        if not (set(folder.iterdir()) - before).pop().name.endswith("-none-any.whl"):
            sys.exit(f"error: {archive.name} has no wheel for the node. Leave out its extra.")
        archive.unlink()


def _build_hucc(interpreter: str, work: Path, folder: Path) -> None:
    """Builds in a lasting environment, so that a second build compiles only what has changed."""
    _run(interpreter, "-m", "venv", "--without-pip", work / "venv")
    pip = *_PIP, f"--python={work / 'venv' / 'bin' / 'python'}"
    _run(*pip, "install", "-c", ROOT / "requirements.txt", "cmake", *_BUILD_TOOLS)
    settings = "--no-deps", "--no-build-isolation", f"--config-settings=build-dir={work / 'module'}"
    _run(*pip, "wheel", *settings, "-w", folder, ROOT)


def _run(*command: str | Path, stdin: str = "") -> str:
    """Returns what the command prints. Its warnings are shown only if it fails."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}error: This failed: {' '.join(map(str, command))}")
    return done.stdout.strip()


if __name__ == "__main__":
    main()
