"""The launcher as a product of its own."""

import contextlib
import json
import site
import sys
import tomllib

import pytest
from helpers import ROOT, run
from projects import Project


@pytest.mark.slow
def test_the_launcher_alone_sweeps_an_app_on_slurm_and_reports_it(tmp_path, slurm):
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    # It borrows our dependencies, except for those that the launcher must do without.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip = venv / "bin/python", "-m", "pip", "install", "--no-deps", "--no-build-isolation"
    run(*pip, ROOT / "launch", env={"PATH": "/nowhere"})
    for name in ("torch", "gymnasium", "pydantic", "rich", "tensorboard"):
        (packages / f"{name}.py").write_text("raise ImportError")

    with contextlib.closing(Project(tmp_path, "slurm", slurm)) as project:
        command = project.command("x=1,2", "+seed=0,1", metric="score", runs_per_job=4)
        assert "hucc-launch status" in project.run(venv / "bin/python", *command[1:]).stdout
        project.run(venv / "bin/hucc-launch", "wait", project.sweep)
        page = tmp_path / "report.html"
        report = project.run(venv / "bin/hucc-launch", "report", project.sweep, "--json")
        project.run(venv / "bin/hucc-launch", "report", project.sweep, "--html", page)
    assert [row["seeds"] for row in json.loads(report.stdout)] == [2, 2]
    assert "<svg" in page.read_text() or "<img" in page.read_text()


def test_its_version_and_requirements_are_those_of_hucc():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "launch")
    )
    assert alone["version"] == whole["version"]
    assert set(alone["dependencies"]) < set(whole["dependencies"])
