"""`make wheelhouse`: collects the wheels that install hucc on an offline node that has torch.

uv chooses the versions, because pip evaluates environment markers only for the interpreter that
runs it. pip downloads and builds the wheels.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from wheelhouse_contents import (
    PROVIDED,
    ROOT,
    TEST_REQUIREMENTS,
    TORCH_DEPENDENCIES,
    WHEELHOUSE,
    Manifest,
    WheelhouseError,
    build_requirements,
    runtime_requirements,
    source_digest,
)

_WORK = ROOT / "build" / "wheelhouse"
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
_UV = (sys.executable, "-m", "uv")
# The wheels need at most glibc 2.28, as torch's own wheels do.
_GLIBC_MINOR = 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the node's version, such as 3.12, or such an interpreter")
    parser.add_argument("--extras", default="", help="names, separated by commas")
    options = parser.parse_args()
    requirements = runtime_requirements(ROOT, options.extras.replace(",", " ").split())
    version, interpreter = _find_python(options.python or sys.executable)

    # The previous wheelhouse stays in place until the new one is complete.
    with tempfile.TemporaryDirectory(dir=_WORK) as temporary:
        folder = Path(temporary, "wheelhouse")
        folder.mkdir()
        # pip is included because the node's Python may have neither pip nor ensurepip.
        tools = ["pip", *TEST_REQUIREMENTS, *build_requirements(ROOT)]
        print(f"Downloading wheels for Python {version}.", flush=True)
        _download(_resolve([*requirements, *tools], version), version, folder)
        _build_source_archives(version, folder)
        (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
        digest = None
        if interpreter:
            print(f"Building hucc with {interpreter}.", flush=True)
            digest = source_digest(ROOT)
            _build_hucc(interpreter, version, folder)
        else:
            print(
                f"Python {version} was not found, so hucc itself will be compiled on the node. To "
                f"compile it here, pass NODE_PYTHON=/path/to/python{version}."
            )
        Manifest(version, platform.machine(), platform.libc_ver()[1], digest).write(folder)
        shutil.rmtree(WHEELHOUSE, ignore_errors=True)
        shutil.move(folder, WHEELHOUSE)

    sizes = [wheel.stat().st_size for wheel in WHEELHOUSE.glob("*.whl")]
    print(
        f"{WHEELHOUSE} holds {len(sizes)} wheels for Python {version}: {sum(sizes) / 1e6:.1f} MB."
    )


def _find_python(request: str) -> tuple[str, str | None]:
    """Returns the minor version, and an interpreter of that version if this machine has one."""
    if match := re.fullmatch(r"(3\.\d+)(\.\d+)?", request):
        command = [*_UV, "python", "find", "--system", "--no-project", match[1]]
        found = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        version, interpreter = match[1], found or None
    elif interpreter := shutil.which(request):
        version = _run(interpreter, "-c", "import sys; print('%d.%d' % sys.version_info[:2])")
    else:
        raise WheelhouseError(
            f"NODE_PYTHON should be a version, such as 3.12, or an interpreter, not {request!r}."
        )
    if int(version.partition(".")[2]) < 11:
        raise WheelhouseError(f"hucc needs Python 3.11 or newer, but NODE_PYTHON is {version}.")
    return version, interpreter


def _resolve(requirements: Sequence[str], version: str) -> list[str]:
    """Returns `name==version` for every package to download, at the tested versions if pinned."""
    excluded = _WORK / "excluded.txt"
    excluded.write_text("torch\n")  # This also excludes the CUDA packages that torch requires.
    return _run(
        *_UV,
        *("pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"),
        f"--python={sys.executable}",
        f"--python-version={version}",
        f"--python-platform={platform.machine()}-manylinux_2_{_GLIBC_MINOR}",
        f"--constraints={ROOT / 'requirements.txt'}",
        f"--constraints={ROOT / 'tools' / 'wheelhouse-constraints.txt'}",
        *_build_constraints(version),
        f"--excludes={excluded}",
        *(f"--no-emit-package={name}" for name in (*PROVIDED, *TORCH_DEPENDENCIES)),
        stdin="\n".join(requirements),
    ).splitlines()


def _download(pins: Sequence[str], version: str, folder: Path) -> None:
    # pip accepts only the exact platform tags that it is given.
    tags = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)), "manylinux2014"]
    _run(
        *_PIP,
        *("download", "--no-deps", "--ignore-requires-python", f"--dest={folder}"),
        *_build_constraints(version),
        f"--python-version={version}",
        *(f"--platform={tag}_{platform.machine()}" for tag in tags),
        *pins,
    )


def _build_source_archives(version: str, folder: Path) -> None:
    """Replaces each source archive with a wheel, which must suit every version of Python."""
    options = "--no-deps", "--ignore-requires-python", *_build_constraints(version)
    for archive in [path for path in folder.iterdir() if path.suffix != ".whl"]:
        before = set(folder.iterdir())
        _run(*_PIP, "wheel", *options, "-w", folder, archive)
        (wheel,) = set(folder.iterdir()) - before
        if not wheel.name.endswith("-none-any.whl"):
            raise WheelhouseError(
                f"{archive.name} contains compiled code and has no wheel for the node's Python. "
                "Leave out the extra that needs it."
            )
        archive.unlink()


def _build_constraints(version: str) -> list[str]:
    """Returns the option of pip and uv that the Visdom for Python 3.11 needs in order to build."""
    file = ROOT / "tools" / "visdom-constraints.txt"
    return [f"--build-constraint={file}"] if version == "3.11" else []


def _build_hucc(interpreter: str, version: str, folder: Path) -> None:
    """Builds in a persistent environment, so that a second build compiles only what changed."""
    work = _WORK / version
    _run(interpreter, "-m", "venv", "--without-pip", work / "venv")
    pip = (*_PIP, f"--python={work / 'venv' / 'bin' / 'python'}")
    _run(*pip, "install", "-c", ROOT / "requirements.txt", "cmake", *build_requirements(ROOT))
    settings = "--no-deps", "--no-build-isolation", f"--config-settings=build-dir={work / 'module'}"
    _run(*pip, "wheel", *settings, "-w", folder, ROOT)


def _run(*command: str | Path, stdin: str = "") -> str:
    """Returns what the command prints. Its warnings are shown only if it fails."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise WheelhouseError(
            f"This command failed: {' '.join(map(str, command))}\n{done.stdout}{done.stderr}"
        )
    return done.stdout.strip()


if __name__ == "__main__":
    try:
        main()
    except WheelhouseError as error:
        sys.exit(f"error: {error}")
