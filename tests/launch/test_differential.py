"""Random apps see the same under this launcher as under Hydra's own.

To try more of them, set HUCC_RANDOM_APPS to a count.
"""

import json
import os
import sys

import pytest
from helpers import run
from random_apps import write_random_app

pytestmark = pytest.mark.slow


def sweep(project, name, *overrides):
    folder = project.parent / name
    run(sys.executable, "app.py", "-m", f"hydra.sweep.dir={folder}", *overrides, cwd=project)
    found = {}
    for file in folder.glob("*/seen.json"):
        seen, events = json.loads(file.read_text()), file.with_name("events.txt")
        found[seen["job"]["'num'"]] = seen | {"events": events.exists() and events.read_text()}
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUCC_RANDOM_APPS", 4))))
def test_a_random_app(tmp_path, seed):
    overrides = write_random_app(project := tmp_path / "project", seed)
    plugins = ["hydra/launcher=hucc_local"]
    if seed % 2:  # this sweeper keeps an override as it was typed, where Hydra's respells these two
        plugins.append("hydra/sweeper=hucc")
        overrides = [each for each in overrides if each not in ("~spare", "part.width=1e3")]
    theirs, ours = (
        sweep(project, "theirs", *overrides),
        sweep(project, "ours", *plugins, *overrides),
    )
    assert len(theirs) >= 2
    assert ours.keys() == theirs.keys()
    for number, seen in theirs.items():
        for name, value in seen.items():
            assert ours[number][name] == value, f"{name} differs with {overrides}"
