"""The project in examples/, with the command that the manual gives."""

import json
import re
import shlex
import shutil

import pytest
from helpers import HUCC, ROOT

pytestmark = pytest.mark.slow


def test_the_example_project_learns_in_a_sweep_on_slurm(remote):
    shutil.rmtree(remote.folder)
    shutil.copytree(ROOT / "examples" / "key_door", remote.folder)
    manual = (ROOT / "docs" / "extending.md").read_text().replace("\\\n", "")
    command = shlex.split(re.search(r"^hucc (train -m .*slurm.*)$", manual, re.MULTILINE)[1])
    remote.sweep = remote.folder / "multirun" / "key_door"
    remote.run(HUCC, *command, "max_steps=30000")  # it needs about 10,000
    remote.hucc("wait")

    ranking = json.loads(remote.hucc("report", "--json").stdout)
    assert sorted(row["config"]["agent.gamma"] for row in ranking) == [0.9, 0.95]
    assert all(row["mean"] >= 0.9 for row in ranking)
    best = remote.status()[0]
    assert json.loads(remote.hucc("eval", "--json", on=best["dir"]).stdout)["eval/return"] >= 0.9
