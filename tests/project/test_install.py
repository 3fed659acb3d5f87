"""hucc as users get it: built, and run far from its source."""

import os
import re
import shutil
import site
import sys
from pathlib import Path

import pytest
from helpers import ROOT, record, run

from hucc import _native

CHECK = ["sh", ROOT / "tools" / "check_machine.sh"]


@pytest.fixture
def source(tmp_path):
    """The working tree as a repository of its own."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = tmp_path / "source"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.stdout.split("\0")):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name, follow_symlinks=False)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "all", cwd=copy)
    return copy


@pytest.mark.timeout(900)
@pytest.mark.parametrize("route", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_trains(tmp_path, source, route):
    venv, clean = tmp_path / "venv", {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # It borrows our dependencies. A plain path runs no .pth files, so our hucc stays hidden.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])

    pip = [venv / "bin/python", "-m", "pip", "install", "--ignore-installed", "--no-deps"]
    if route == "wheel":  # by way of an sdist, and unoptimised, which compiles sooner
        # In a release build, nanobind would optimise the bindings whatever the flags say.
        unoptimised = "-Ccmake.build-type=Debug", "-Ccmake.define.CMAKE_CXX_FLAGS_DEBUG=-O0"
        build = "build", "--no-isolation", *unoptimised
        run(sys.executable, "-m", *build, "-o", tmp_path, source, env=clean)
        run(*pip, next(tmp_path.glob("*.whl")), env=clean)
    else:  # the other route shows that the core compiles
        run(
            *pip,
            "--no-build-isolation",
            "--config-settings=wheel.cmake=false",
            f"git+file://{source}",
            env=clean,
        )
        shutil.copy(_native.__file__, packages / "hucc")
    shutil.rmtree(source)

    overrides = ["experiment=cartpole_apex", "max_steps=3000", "hydra.run.dir=run"]
    run(venv / "bin/hucc", "train", *overrides, cwd=tmp_path, env=clean)
    assert record(tmp_path / "run")["state"] == "done"
    include = Path(run(venv / "bin/hucc", "check", "--include", env=clean).stdout.strip())
    assert include.is_relative_to(packages)
    assert (include / "hucc_env.h").is_file()
    code = "import hucc.conf, hucc._native; print(hucc.conf.__file__, hucc._native.__file__)"
    found = run(venv / "bin/python", "-c", code, cwd=tmp_path, env=clean).stdout.split()
    assert all(Path(file).is_relative_to(packages) for file in found)


def test_the_module_needs_neither_torch_nor_the_nodes_libstdcxx():
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", _native.__file__).stdout)
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.search("stdc|torch|c10", name)]


def test_a_missing_compiler_or_an_old_python_gets_a_plain_message(tmp_path):
    old = tmp_path / "python"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Python 3.8.1\n')
    old.chmod(0o755)
    for python, compiler, message in [
        (old, "c++", "needs Python 3.11 or newer, and .* is Python 3.8.1"),
        ("no-python", "c++", "'no-python' is not installed"),
        (sys.executable, "no-c++", "there is no 'no-c"),
        (sys.executable, "false", "'false' is too old"),
    ]:
        done = run(*CHECK, python, compiler, check=False)
        assert done.returncode == 1
        assert re.search(message, done.stderr)
        assert done.stderr.count("\n") == 1
