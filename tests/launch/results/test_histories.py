"""Seeds that ran other code, or had other budgets before, are kept apart unless asked."""

import json
import subprocess

import pytest
from made_up import add_run, edit_record

from hucc_launch.cli.report import main
from hucc_launch.jobs.snapshot import Snapshot
from hucc_launch.jobs.sources import Sources
from hucc_launch.jobs.sweep import Sweep

PROJECT = {
    "app.py": "import numpy\nfrom agents import ppo\nload('robots/arm.xml')\n",
    "agents/ppo.py": "import losses\nCLIP = 0.2\n",
    "losses.py": "def loss():\n    return 1\n",
    "chosen.py": "class Net: ...\n",
    "robots/arm.xml": "<arm/>",
    "plot.py": "import app\n",
    "README.md": "Hello",
}


def rows(capsys, *arguments):
    main([*map(str, arguments), "--json"])
    return sorted(row["scores"] for row in json.loads(capsys.readouterr().out))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def add_seed(sweep, seed, **code):
    config = {"net": {"_target_": "chosen.Net"}, "seed": seed}
    edit_record(
        add_run(sweep, str(seed), config, [(1, seed)]), code=code, overrides=[f"seed={seed}"]
    )


@pytest.mark.parametrize(
    ("edits", "upgrades", "is_other"),
    [
        ({"README.md": "Bye", "plot.py": "x = 1", "new.py": "", "notes.yaml": "a: 1"}, {}, False),
        ({"losses.py": 'def loss():\n    """Is one."""\n\n    return (1)  # ok\n'}, {}, False),
        ({}, {"ruff": "2"}, False),
        ({}, {"numpy": "2"}, True),
        ({"app.py": PROJECT["app.py"] + "x = 1\n"}, {}, True),
        ({"losses.py": "def loss():\n    return 2\n"}, {}, True),
        ({"chosen.py": "class Net:\n    width = 2\n"}, {}, True),
        ({"robots/arm.xml": "<leg/>"}, {}, True),
    ],
)
def test_only_code_that_the_app_can_reach_counts(
    tmp_path, capsys, monkeypatch, edits, upgrades, is_other
):
    project, sweep, versions = tmp_path / "project", tmp_path / "sweep", {"numpy": "1", "ruff": "1"}
    monkeypatch.setattr("hucc_launch.jobs.snapshot.installed_versions", lambda _: dict(versions))
    for seed, (files, changes) in enumerate([(PROJECT, {}), (edits, upgrades)]):
        write(project, files)
        versions |= changes
        snapshot = Snapshot(Sources([str(project)], {}, str(project / "app.py"), []), max_mb=1)
        snapshot.write(Sweep(sweep).code)
        add_seed(sweep, seed, snapshot=snapshot.name, commit=f"commit{seed}")
    assert rows(capsys, sweep) == ([[0], [1]] if is_other else [[0, 1]])
    assert rows(capsys, sweep, "--pool") == [[0, 1]]
    main([str(sweep)])
    text = capsys.readouterr().out
    assert ("--pool averages them" in text) == is_other
    assert all(name in text for name in (*upgrades, *(edits if is_other else ())))


def test_runs_without_frozen_code_are_told_apart_by_what_their_commits_changed(tmp_path, capsys):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "-q")
    for seed, files in enumerate([PROJECT, {"README.md": "Bye"}, {"losses.py": ""}]):
        write(tmp_path, files)
        git("add", *files)
        git("commit", "-qm", "Edit")
        add_seed(tmp_path / "runs", seed, commit=git("rev-parse", "HEAD"))
    add_seed(tmp_path / "runs", 3, commit=git("rev-parse", "HEAD") + "-dirty")
    assert rows(capsys, tmp_path / "runs") == [[0, 1], [2], [3]]


def test_seeds_that_were_continued_are_not_averaged_with_fresh_ones(simulated, capsys):
    def seeds(*options):
        found = json.loads(simulated.hucc("report", "--json", *options).output.split("\n")[0])
        return {row["config"].get("earlier_budgets"): row["seeds"] for row in found}

    simulated.launch("seed=0,1", "steps=2", metric="score", wait="true")
    simulated.launch("seed=0,1", "steps=4", metric="score", wait="true")
    assert seeds() == {None: 2}
    simulated.launch("seed=0,1,2,3,4", "steps=4", metric="score", wait="true")
    assert seeds() == {"steps=2": 2, "none": 3}
    assert seeds("--pool") == {None: 5}
