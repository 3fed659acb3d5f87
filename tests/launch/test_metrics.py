import json
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hydra.core.hydra_config import HydraConfig

from hucc_launch import log_metrics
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
