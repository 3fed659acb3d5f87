import contextlib
import json
import math
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hydra.core.hydra_config import HydraConfig

from hucc_launch import api, log_metrics
from hucc_launch.common.files import lines_from_end
from hucc_launch.folders.metrics import MetricsFile, last_row, read_metrics


@pytest.fixture
def run_dir(tmp_path, monkeypatch):
    own = SimpleNamespace(runtime=SimpleNamespace(output_dir=str(tmp_path)))
    monkeypatch.setattr(HydraConfig, "initialized", lambda: True)
    monkeypatch.setattr(HydraConfig, "get", lambda: own)
    return tmp_path


def test_threads_keep_every_value_and_each_step_once(run_dir):
    def log(name):
        for step in range(100):
            log_metrics(step, {name: step})

    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b, ThreadPoolExecutor(1) as c:
        for done in [a.submit(log, "a"), b.submit(log, "b"), c.submit(log, "c")]:
            done.result()
    rows = read_metrics(run_dir)
    times = [row.pop("time") for row in rows]
    assert rows == [dict.fromkeys(("step", "a", "b", "c"), step) for step in range(100)]
    assert times == sorted(times)


def test_a_value_that_is_no_number_is_skipped_with_one_warning(run_dir, capsys):
    bad = {"nothing": None, "phase": "train", "nested": {"a": 1}, "array": np.ones(2)}
    for step in range(3):
        log_metrics(step, bad | {"loss": np.float32(0.5)})
    assert [row.keys() for row in read_metrics(run_dir)] == [{"step", "time", "loss"}] * 3
    warnings = capsys.readouterr().err.splitlines()
    assert [name in line for name, line in zip(bad, warnings, strict=True)] == [True] * 4


@pytest.mark.parametrize("seed", range(5))
def test_lines_from_the_end_are_the_lines_reversed(tmp_path, seed):
    rng = random.Random(seed)
    text = b"\n".join(b"x" * rng.choice([0, 1, 65535, 65536, 200_000]) for _ in range(12))
    (tmp_path / "file").write_bytes(text)
    with (tmp_path / "file").open("rb") as file:
        assert list(lines_from_end(file)) == text.split(b"\n")[::-1]


def test_a_long_file_is_searched_and_resumed_in_little_memory(tmp_path):
    with (tmp_path / "metrics.jsonl").open("w") as file:
        print(json.dumps({"step": 0, "score": 7}), file=file)
        file.writelines(json.dumps({"step": n, "x" * 4000: 1}) + "\n" for n in range(1, 2000))
        file.write('{"step": 2000, "score": 1')
    tracemalloc.start()
    try:
        assert last_row(tmp_path, "score") == {"step": 0, "score": 7}
        MetricsFile(tmp_path, resume_step=1500).close()
        assert tracemalloc.get_traced_memory()[1] < 1e6  # the file has 8 MB
    finally:
        tracemalloc.stop()
    assert last_row(tmp_path)["step"] == 1500


def restart():
    api._log_of.cache_clear()


def curve(run_dir):
    return [{k: v for k, v in row.items() if k != "time"} for row in read_metrics(run_dir)]


@pytest.mark.parametrize("resumed_at", [0, 3, 5])
def test_logging_step_0_on_each_start_keeps_the_rows_up_to_the_resume(run_dir, resumed_at):
    for attempt, steps in enumerate([range(1, 6), range(resumed_at + 1, resumed_at + 3)]):
        restart()
        log_metrics(0, {"size": 7})
        log_metrics(0, {f"attempt {attempt}": 1})
        for step in steps:
            log_metrics(step, {"attempt": attempt})
    first, *rows = curve(run_dir)
    assert first == {"step": 0, "size": 7, "attempt 0": 1, "attempt 1": 1}
    assert rows == [{"step": n, "attempt": n > resumed_at} for n in range(1, resumed_at + 3)]
    times = [row["time"] for row in read_metrics(run_dir)]
    assert times == sorted(times)


def test_an_attempt_that_logs_only_step_0_loses_nothing(run_dir, monkeypatch):
    log_metrics(1, {"score": 1})
    restart()
    monkeypatch.setattr(api.atexit, "register", (at_exit := []).append)
    log_metrics(0, {"size": 7})
    at_exit.pop()()
    assert curve(run_dir) == [{"step": 0, "size": 7}, {"step": 1, "score": 1}]


@pytest.mark.parametrize("seed", range(5))
def test_the_file_is_whole_after_any_write(tmp_path, seed):
    rng, expected = random.Random(seed), {}
    with contextlib.closing(MetricsFile(tmp_path, None)) as file:
        for count in range(200):
            step = count // 20 - (rng.random() < 0.2)
            names = rng.sample(["a", "é", 'q"}', ", ", "e"], rng.randrange(4))
            values = {name: rng.choice([0.0, -0.0, 1, 1.0, 1 / 3, math.nan]) for name in names}
            file.write(step, values)
            expected.setdefault(step, {"step": step}).update(
                {k: None if math.isnan(v) else v for k, v in values.items()}
            )
            lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
            assert list(map(json.loads, lines)) == [expected[each] for each in sorted(expected)]


def test_logging_one_value_a_call_writes_a_bounded_amount_for_each(run_dir):
    def written():
        return int(Path("/proc/thread-self/io").read_text().split("wchar:")[1].split()[0])

    before = written()
    for layer in range(1000):
        log_metrics(1, {"epoch": 0, f"layer {layer}": layer / 7})
    assert written() - before < 1000 * 200  # the row ends up with 30,000 bytes
    assert len(last_row(run_dir)) == 1003
