"""Habits of real Hydra apps, each of which must give what it gives under Hydra's own launcher."""

import pickle
import textwrap
from pathlib import Path

import pytest
from helpers import wait_until

pytestmark = pytest.mark.slow

APP = """\
import argparse, enum, multiprocessing, os, signal, sys, time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
import hydra
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf
from hucc_launch import should_stop
{before}

@hydra.main(None, "c", version_base="1.3")
def main(cfg):
{body}

if __name__ == "__main__":
    main()
"""


def write_app(project, body, config="{'x': 0}", before=""):
    before += f"\nConfigStore.instance().store('c', {config})"
    project.write("app.py", APP.format(before=before, body=textwrap.indent(body, "    ")))


def results(project):
    return [
        pickle.loads(Path(each, "result.pickle").read_bytes()) for each in project.column("dir")
    ]


SCHEMA = """
class Kind(enum.Enum):
    A = 1
@dataclass
class Layer:
    width: int = 3
@dataclass
class Net:
    x: int = 0
    kind: Any = Kind.A
    layers: list[Layer] = field(default_factory=lambda: [Layer("${x}")])
"""
FLAGS = """
parser = argparse.ArgumentParser()
parser.add_argument("--task")
flags, sys.argv[1:] = parser.parse_known_args()
"""
CASES = {
    "a schema": (
        (
            "net = OmegaConf.to_object(cfg)\nreturn net.layers[0].width, net.kind.value",
            "Net",
            SCHEMA,
        ),
        [],
        [(1, 1), (2, 1)],
    ),
    "a cached resolver": (
        (
            "return cfg.y",
            "{'x': 0, 'y': '${ten:${x}}'}",
            "OmegaConf.register_new_resolver('ten', lambda x: 10 * x, use_cache=True)",
        ),
        [],
        [10, 20],
    ),
    "flags of its own": (("return flags.task", "{'x': 0}", FLAGS), ["--task", "ant"], ["ant"] * 2),
    "a deletion": (
        ("return dict(cfg.o)", "{'x': 0, 'o': {'a': 1}}"),
        ["~o", "+o={b:2}"],
        [{"b": 2}] * 2,
    ),
    "the job's own values": (
        ("return Path(cfg.out).samefile('.')", "{'x': 0, 'out': '${hydra:runtime.output_dir}'}"),
        ["hydra.job.chdir=true"],
        [True] * 2,
    ),
    "a pool of workers": (
        ("should_stop()\nwith multiprocessing.Pool(1) as p:\n    return p.apply(abs, [-cfg.x])",),
        [],
        [1, 2],
    ),
    "a file above it": (
        ("return (Path(__file__).resolve().parents[1] / 'beside.txt').read_text()",),
        [],
        ["data"] * 2,
    ),
    "the working folder on its path": (
        (
            "import parts\nreturn 'hucc-code-' in parts.__file__",
            "{'x': 0}",
            "sys.path.insert(0, os.getcwd())",
        ),
        [],
        [True] * 2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_app_with(local, case):
    app, arguments, expected = CASES[case]
    (local.folder.parent / "beside.txt").write_text("data")
    write_app(local, *app)
    local.launch("x=1,2", *arguments)
    assert results(local) == expected


def test_an_app_with_its_own_handler_is_not_taken_for_done(local):
    body = "told = []\nsignal.signal(signal.SIGTERM, lambda *_: told.append(1))\n"
    body += "if not Path('second').exists():\n    Path('second').touch()\n"
    write_app(local, body + "    os.kill(os.getpid(), signal.SIGTERM)\nreturn len(told)")
    local.launch()
    assert (local.column("attempts"), results(local)) == ([2], [0])


def test_an_app_that_rewrites_its_config_and_exits_badly_fails_with_the_same_config(local):
    body = "print('x is', cfg.x)\ncfg.x += 1\nOmegaConf.save(cfg, 'config.yaml')\nsys.exit(-1)"
    write_app(local, body)
    local.launch("hydra.job.chdir=true", max_retries=1, check=False)
    (run,) = local.status()
    assert (run["state"], run["attempts"]) == ("failed", 2)
    assert Path(run["dir"], "output.log").read_text().count("x is 0") == 2


def test_timestamps_are_no_part_of_an_id_and_an_ignored_key_can_mend_a_failure(local):
    config = "{'batch': 64, 'stamp': '${now:%S%f}', 'name': 'run-${stamp}'}"
    write_app(local, "assert cfg.batch < 10\nreturn cfg.batch", config)
    local.launch(ignored_keys="[batch]", check=False)
    assert "1 failed" in local.launch("batch=8", ignored_keys="[batch]", check=False).stdout
    local.hucc("retry")
    assert results(local) == [8]


def test_a_main_program_sets_up_for_a_task_in_another_module(local):
    (local.folder / "task").mkdir()
    local.write("task/__init__.py", "")
    local.write("task/run.py", APP.format(before="KNOWN = []", body="    return KNOWN"))
    main = "import task.run as task\ntask.ConfigStore.instance().store('c', {})\n"
    main += "task.KNOWN.append(1)\ntask.main()"
    local.write("app.py", main)
    local.launch()
    assert results(local) == [[1]]


def test_any_task_that_raises_fails_the_run(remote):
    body = (
        "if os.environ['SLURM_PROCID'] == '1':\n"
        "    __import__('atexit').register(print, 'a later line in the log that tasks share')\n"
        "    raise ValueError('rank one')\n"
        "time.sleep(100)"
    )
    write_app(remote, body)
    assert remote.launch(tasks_per_node=2, wait="true", check=False).returncode == 1
    wait_until(lambda: not remote.queue(), timeout_s=30)
    assert remote.column("error") == ["task 1 ended with code 1: ValueError: rank one"]
