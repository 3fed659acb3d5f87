"""Reads runs from real TensorBoards: that of `hucc monitor`, and a plain one."""

import contextlib
import functools
import json
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from helpers import background, record, tiny, wait_until
from made_up import add_run, edit_record
from pages import free_port, monitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata

import hucc
from hucc.core.tensorboard import add_metric_columns, write_columns
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import RunFolder, app_files
from hucc_launch.search.members import Population

SUCCESS, FAILURE, NONE = "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_UNKNOWN"
BROKEN = """
import os

def evaluate(*_):
    if not os.path.exists("mended"):
        raise ValueError("no")
    return {"eval/return": 7.0}
"""


class Board:
    """Asks what TensorBoard's pages ask."""

    def __init__(self, url, token=None):
        self.url, self._headers = url, {"Authorization": f"Bearer {token}"}

    def get(self, path, **query):
        with contextlib.suppress(requests.ConnectionError):  # it is still starting
            answer = requests.get(f"{self.url}/data/{path}", query, headers=self._headers)
            return answer.json() if answer.ok else []
        return []

    def runs(self):
        return set(self.get("runs"))

    def steps(self, run):
        return [step for _, step, _ in self.get("plugin/scalars/scalars", run=run, tag="time")]

    def columns(self):
        found = self.get("plugin/hparams/experiment", request="{}")
        keys = [column["name"] for column in found["hparamInfos"]]
        return keys, [column["name"]["tag"] for column in found["metricInfos"]]

    def rows(self, key="max_steps"):
        """Returns by name each row's statuses, its value of a key, and its score's step."""
        statuses = [SUCCESS, FAILURE, NONE, "STATUS_RUNNING"]
        request = json.dumps({"sliceSize": 99, "allowedStatuses": statuses})
        found = self.get("plugin/hparams/session_groups", request=request)
        return {
            group["name"]: (
                *(session["status"] for session in group["sessions"]),
                group["hparams"][key],
                next((each["trainingStep"] for each in group["metricValues"]), None),
            )
            for group in (found["sessionGroups"] if found else [])
        }


@contextlib.contextmanager
def plain(folder, fast="true"):
    port = free_port()
    options = "--host", "127.0.0.1", "--port", port, "--load_fast", fast, "--reload_interval", 1
    with background(sys.executable, "-m", "tensorboard.main", "--logdir", folder, *options):
        yield Board(f"http://127.0.0.1:{port}")


@contextlib.contextmanager
def ours(folder):
    with monitor(folder, "--tensorboard") as (_, url, token, _):
        yield Board(url, token)


def comes_to(look, expected):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: look() == expected, timeout_s=60, poll_s=0.3)
    assert look() == expected


@pytest.mark.slow
def test_the_outcome_is_todays_after_a_retry_and_after_a_larger_budget(local):
    local.write("broken.py", BROKEN)
    # The larger budget continues PPO's runs. DQN's epsilon follows it, so DQN gets new runs.
    command = "agent=ppo,dqn", "optim.lr_schedule=1", "eval.function=null,broken:evaluate"

    def train(steps):
        local.train(*command, f"max_steps={steps}", check=False)
        return local.status()

    def assert_shows(board, runs):
        """`runs` are what `hucc status` says."""
        expected = Counter()
        for run in runs:
            steps, has_failed = (
                record(Path(run["dir"]))["budget"]["max_steps"],
                run["state"] == "failed",
            )
            expected[FAILURE if has_failed else SUCCESS, steps, has_failed] += 1

        def outcomes():
            rows = board.rows().items()
            return Counter((*row[:-1], name.startswith("(failed) ")) for name, row in rows)

        comes_to(outcomes, expected)
        comes_to(lambda: len(board.runs()), len(runs))

    runs = train(512)
    assert [run["state"] for run in runs] == ["done", "failed"] * 2
    with ours(local.sweep) as board, plain(local.sweep, fast="false") as running:
        for each in (board, running):
            assert_shows(each, runs)
            keys, metrics = each.columns()
            assert set(keys[:2]) == {"agent.kind", "eval.function"}
            assert {"agent.clip", "agent.target_interval"} <= set(keys)
            assert metrics == ["eval/return", "time"]
        name = "agent=ppo,function=broken:evaluate/seed=0"
        assert {f"{name} (failed)", "agent=dqn,function=null/seed=0"} < board.runs()

        local.write("mended")
        local.hucc("retry")
        runs = local.status()
        assert [run["state"] for run in runs] == ["done"] * 4
        assert_shows(board, runs)
        comes_to(lambda: name in board.runs(), True)
        with plain(local.sweep, fast="false") as later:
            assert_shows(later, runs)

        runs = train(1024)
        assert sorted(run["step"] for run in runs) == [512] * 2 + [1024] * 4
        assert_shows(board, runs)
        for run in runs:  # it has kept its place in the files that were changed
            steps = [row["step"] for row in read_metrics(Path(run["dir"]))]
            comes_to(functools.partial(running.steps, f"{run['id']}/tb"), steps)
    with plain(local.sweep) as later:
        assert_shows(later, runs)


@pytest.mark.slow
def test_each_fork_has_its_own_row_with_its_own_settings(local):
    ppo = "agent=ppo agent.steps=16 optim.lr_schedule=1 max_steps=2048 eval.interval=256"
    search = "search=pbt", "samples=4", "pbt_interval=512"
    rates = "optim.lr=tag(log,interval(1e-5,1e-1))"
    local.train(*ppo.split(), rates, *(f"hydra.sweeper.{key}" for key in search))
    runs = {run["id"]: run for run in local.status()}
    assert any(record(local.sweep / run_id)["search"]["parent"] for run_id in runs)

    def by_id(board):
        rows = board.rows("optim.lr")
        return {next(i for i in runs if i in name): row for name, row in rows.items()}

    expected = {}
    for run_id, run in runs.items():
        rate = RunFolder(Path(run["dir"])).config()["optim"]["lr"]
        step = max(row["step"] for row in read_metrics(Path(run["dir"])) if "eval/return" in row)
        expected[run_id] = SUCCESS if run["state"] == "done" else NONE, rate, step
    with ours(local.sweep) as board, plain(local.sweep) as other:
        for each in (board, other):
            comes_to(functools.partial(by_id, each), expected)
            assert len(each.runs()) == len(runs)
        assert sum(name.endswith(" (pruned)") for name in board.runs()) == len(runs) - 4


@pytest.mark.slow
def test_a_killed_run_is_marked_although_its_events_cannot_say_so(tmp_path):
    hucc.train(tiny(max_steps=320), run := tmp_path / "a")
    with ours(tmp_path) as board:
        comes_to(board.rows, {"seed=0": (SUCCESS, 320, 320)})
        edit_record(run, state="running")
        comes_to(board.rows, {"(failed) seed=0": (FAILURE, 320, 320)})
        comes_to(board.runs, {"seed=0 (failed)"})


def test_an_attempt_has_no_outcome_until_it_ends_even_after_a_crash_has_cut_a_file(tmp_path):
    def entries():
        return EventAccumulator(str(tmp_path / "tb")).Reload().PluginTagToContent("hparams")

    class Interrupting(hucc.Callback):
        def on_evaluation(self, *_):
            raise KeyboardInterrupt

    hucc.train(tiny(max_steps=300), tmp_path)
    assert metadata.SESSION_END_INFO_TAG in entries()
    with (file := max((tmp_path / "tb").iterdir())).open("ab") as events:
        events.write(b"\xff" * 30)
    size = file.stat().st_size
    with pytest.raises(KeyboardInterrupt):
        hucc.train(tiny(max_steps=600), tmp_path, callbacks=[Interrupting()])
    assert metadata.SESSION_END_INFO_TAG not in entries()
    start = entries()[metadata.SESSION_START_INFO_TAG]
    assert (
        metadata.parse_session_start_info_plugin_data(start).hparams["max_steps"].number_value
        == 600
    )
    assert file.stat().st_size == size


def test_the_columns_move_out_of_the_releases_folder_and_outlive_the_run_that_held_them(tmp_path):
    def columns(run):
        found = EventAccumulator(str(tmp_path / run / "tb")).Reload().PluginTagToContent("hparams")
        experiment = metadata.parse_experiment_plugin_data(found[metadata.EXPERIMENT_TAG])
        return [c.name for c in experiment.hparam_infos], [
            c.name.tag for c in experiment.metric_infos
        ]

    for name in "ab":
        add_run(tmp_path, name, {"x": 1}, [])
    (folder := app_files(tmp_path)).parent.mkdir()
    write_columns(folder, [{"x": 1}], ["x"])
    add_metric_columns(folder, ["score"])
    (file,) = tmp_path.glob("a/tb/*")
    file.rename(folder / file.name)
    (folder / "columns").unlink()

    write_columns(folder, [{"x": 1}, {"y": 2}], ["x"])
    assert columns("a") == (["x", "y"], ["score"])
    assert list(tmp_path.rglob("*tfevents*")) == [file]
    (tmp_path / "a").rename(tmp_path / ".deleted")
    write_columns(folder, [{"y": 2}], ["y"])
    assert columns("b")[0] == ["y"]


def test_a_copy_that_waits_to_be_forked_is_no_run_to_tensorboard(tmp_path):
    search = SimpleNamespace(samples=4, immutable_files=[])
    population = Population(SimpleNamespace(path=tmp_path / "search"), search, ())
    (events := tmp_path / "parent" / "logs" / "events.out.tfevents.1.node").parent.mkdir(
        parents=True
    )
    events.write_bytes(b"curves")
    population.copy_state(tmp_path / "parent", copy := population.file(1, "parent", "copy"))
    population.copy_state(copy, tmp_path / "fork")
    runs = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Runs()
    assert set(runs) == {"parent/logs", "fork/logs"}
    assert (tmp_path / "fork" / "logs" / events.name).read_bytes() == b"curves"
