"""Installs the checkout's hucc from the wheelhouse into a new virtual environment, offline.

That environment borrows torch and NumPy from the interpreter that runs this script.
"""

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

from wheelhouse import PYPROJECT, ROOT, WHEELHOUSE, requirements, source_digest

# Without the variables that would replace the new environment's packages, or change pip's work.
VARIABLES = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("PIP_")}
VARIABLES["PIP_CONFIG_FILE"] = os.devnull


def has_current_wheel(wheelhouse: Path = WHEELHOUSE) -> bool:
    """Whether hucc's wheel was built from this source. Exits if the wheelhouse is of no use."""
    node = ["{}.{}".format(*sys.version_info), platform.machine()]
    file = wheelhouse / "manifest.json"
    manifest = json.loads(file.read_text()) if file.exists() else {}
    if manifest.get("node") != node:
        sys.exit(
            f"error: {wheelhouse} has no wheels for this Python. Run `make wheelhouse NODE_PYTHON="
            f"{node[0]}` on an {node[1]} machine with internet access, and copy the folder here."
        )
    return bool(manifest["source"] == source_digest())


def create_borrowing_venv(venv: Path) -> Path:
    """Creates an environment that also sees this interpreter's packages, and returns its Python.

    `--system-site-packages` would skip the packages of a parent venv. The .pth files of the
    borrowed folders do not run, so an editable hucc there cannot replace the one installed here.
    """
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    folders = [Path(entry).resolve() for entry in sys.path]
    borrowed = [each for each in folders if each.is_dir() and each not in (ROOT, ROOT / "tools")]
    packages = next(venv.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text("".join(f"{folder}\n" for folder in borrowed))
    return venv / "bin" / "python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path, help="the environment's folder, which must not exist")
    venv = parser.parse_args().venv.absolute()
    if venv.exists():
        sys.exit(f"error: {venv} already exists. Delete it, or choose another folder.")
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("numpy")):
        sys.exit(f"error: {sys.executable} lacks torch or NumPy. Use a Python that has both.")
    is_current, python = has_current_wheel(), create_borrowing_venv(venv)

    def run(*arguments: str | Path) -> bool:
        return subprocess.run([python, *arguments], env=VARIABLES, cwd=venv).returncode == 0

    pip = next(WHEELHOUSE.glob("pip-*.whl")) / "pip", "install", "--quiet", "--no-index"
    install = *pip, "--no-cache-dir", "--no-warn-conflicts", "--no-warn-script-location"
    own = list(WHEELHOUSE.glob("hucc-*.whl"))
    # The files give the same versions on every node. With the requirements, pip names any that the
    # wheelhouse lacks. torch's go unchecked, as some nodes replace its CUDA packages on purpose.
    provided = [x for x in PYPROJECT["project"]["dependencies"] if x.startswith(("torch", "numpy"))]
    others = sorted(set(WHEELHOUSE.glob("*.whl")) - set(own))
    if not (run(*install, "--no-deps", *provided) and run(*install, *others, *requirements())):
        sys.exit("error: Run `make wheelhouse` again, or upgrade the package that pip has named.")
    install_hucc = *install, "--no-deps", "--ignore-installed", "--no-build-isolation"
    # The import fails if the wheel needs a newer glibc than this node has.
    if is_current and run(*install_hucc, *own) and run("-c", "import hucc._native"):
        print("Installed the prebuilt wheel of hucc.")
        return
    print(
        "Compiling hucc, as the wheelhouse has no wheel of this source for this node.", flush=True
    )
    build_dir = ROOT / "build" / f"offline-{sys.implementation.cache_tag}"
    if not run(*install_hucc, f"--config-settings=build-dir={build_dir}", ROOT):
        sys.exit(
            "error: hucc could not be compiled here. Run `make wheelhouse NODE_PYTHON=/path/to/"
            "python` on this checkout, with the node's version of Python and no newer glibc."
        )


if __name__ == "__main__":
    main()
