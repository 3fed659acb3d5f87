"""Random apps see the same under this launcher as under Hydra's own.

To try more of them, set HUCC_RANDOM_APPS to a count.
"""

import json
import os
import sys

import pytest
from helpers import environment, run
from random_apps import hydra_variables, write_random_app

pytestmark = pytest.mark.slow


def sweep(project, version, name, *overrides):
    folder, env = project.parent / name, environment(**hydra_variables(version))
    command = [sys.executable, "app.py", "-m", f"hydra.sweep.dir={folder}", *overrides]
    run(*command, cwd=project, env=env, **({"preload": None} if version == "1.4" else {}))
    found = {}
    for file in folder.glob("*/seen.json"):
        seen, events = json.loads(file.read_text()), file.with_name("events.txt")
        found[seen["job"]["'num'"]] = seen | {"events": events.exists() and events.read_text()}
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("HUCC_RANDOM_APPS", 4))))
@pytest.mark.parametrize("version", ["1.3", "1.4"])
def test_a_random_app(tmp_path, version, seed):
    overrides = write_random_app(project := tmp_path / "project", seed, version)
    plugins = ["hydra/launcher=hucc_local", f"hydra.launcher.warm_start={seed % 3 == 0}"]
    if seed % 2:  # this sweeper keeps an override as it was typed, where Hydra's respells these
        plugins.append("hydra/sweeper=hucc")
        respelt = ("~spare", "part.width=1e3", "row=extend_list(3)")
        overrides = [each for each in overrides if each not in respelt]
    theirs = sweep(project, version, "theirs", *overrides)
    ours = sweep(project, version, "ours", *plugins, *overrides)
    assert len(theirs) >= 2
    assert all(seen["version"].startswith(version) for seen in theirs.values())
    assert ours.keys() == theirs.keys()
    for number, seen in theirs.items():
        for name, value in seen.items():
            assert ours[number][name] == value, f"{name} differs with {overrides}"
