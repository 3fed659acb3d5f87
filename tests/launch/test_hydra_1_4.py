"""What Hydra 1.4 changes, beyond what the differential test compares."""

import sys

import pytest
from apps import logs, results, write_app
from helpers import HUCC
from random_apps import hydra_variables

pytestmark = pytest.mark.slow


def under_1_4(project, *command, check=True):
    project.env |= hydra_variables("1.4")
    return project.run(*command, check=check, preload=None)


def test_a_sweep_of_1_3_is_retried_and_continued(local):
    body = (
        "assert cfg.x == 1 or hydra.__version__ > '1.4'\n"
        "return hydra.__version__[:3], cfg.name, cfg.cwd == os.getcwd()"
    )
    config = "{'x': 0, 'name': '${hydra:job.override_dirname}', 'cwd': '${hydra:runtime.cwd}'}"
    write_app(local, body, config)
    local.launch("x=1,2", check=False)
    assert local.column("state") == ["done", "failed"]
    under_1_4(local, HUCC, "retry", local.sweep)
    assert "2 done" in under_1_4(local, *local.command("x=1,2,3")).stdout
    assert results(local) == [("1.3", "x=1", True), ("1.4", "x=2", True), ("1.4", "x=3", True)]
    assert local.column("attempts") == [1, 2, 1]


def test_a_search_of_1_3_is_continued(local):
    write_app(local, "return cfg.x", "{'x': 0.0}")
    search = "hydra/sweeper=hucc", "hydra.sweeper.search=tpe", "x=interval(0,1)"
    local.launch(*search, "hydra.sweeper.samples=1", workers=1, maximize="true")
    first = local.column("id")
    keys = {"workers": 1, "maximize": "true"}
    under_1_4(local, *local.command(*search, "hydra.sweeper.samples=3", **keys))
    assert local.column("id")[:1] == first
    assert (local.column("state"), local.column("attempts")) == (["done"] * 3, [1] * 3)


def test_an_apps_whitelist_holds_in_its_jobs(local):
    write_app(local, "return hydra.utils.instantiate({'_target_': cfg.x})", "{'x': ''}")
    local.edit("app.py", 'version_base="1.3"', "execution_whitelist=['builtins.int']")
    command = local.command("hydra/sweeper=hucc", "x=builtins.int,builtins.float")
    under_1_4(local, *command, check=False)
    assert local.column("state") == ["done", "failed"]
    assert "whitelist" in local.column("error")[1]
    assert "Warning" not in logs(local)[0]


HUCCS_CONFIGS = """
import hydra, hucc
assert hydra.__version__.startswith("1.4")
print(hucc.compose("experiment=mine", "optim.lr=1e-2", config_dir="mine").max_steps)
for overrides in ["agent.gama=1"], ["experiment=bomb"]:
    try:
        hucc.compose(*overrides, config_dir="mine")
    except hucc.ConfigError as error:
        print(error)
"""


def test_huccs_configs_are_composed_without_a_warning(local):
    (local.folder / "mine" / "experiment").mkdir(parents=True)
    local.write("mine/experiment/mine.yml", "# Mine.\n# @package _global_\nmax_steps: 1234\n")
    lists = (f"    a{i + 1}: {[f'${{env.args.a{i}}}'] * 10}\n" for i in range(9))
    head = "# @package _global_\nenv:\n  args:\n    a0: [0]\n"
    local.write("mine/experiment/bomb.yaml", head + "".join(lists))
    done = under_1_4(local, sys.executable, "-W", "error::UserWarning", "-c", HUCCS_CONFIGS)
    steps, misspelt, bomb = done.stdout.splitlines()
    assert steps == "1234"
    assert "Did you mean agent.gamma?" in misspelt
    assert "expand to too much" in bomb
