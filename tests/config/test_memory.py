import logging
import re

import pytest
from helpers import tiny, toy_env

import hucc
from hucc_launch.common import machine

PICTURES = {"env": toy_env("Spot"), "max_steps": 1e12}


def test_a_replay_too_large_for_the_machine_is_refused(caplog):
    config = tiny(**PICTURES, replay={"capacity": 2**34})
    with (
        caplog.at_level(logging.INFO),
        pytest.raises(hucc.ConfigError, match=r"replay.capacity: this run needs about 8,\d\d\d GB"),
    ):
        hucc.setup_training(config)
    assert caplog.messages[0].startswith("memory")


def test_a_jobs_limit_counts_and_the_advice_fits(monkeypatch):
    granted_mb = machine.resident_bytes() // 2**20 + 500
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(granted_mb // 2))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    config = tiny(**PICTURES, replay={"capacity": 2e6})
    with pytest.raises(hucc.ConfigError, match=r"this job has .*hydra.launcher.mem_gb") as raised:
        hucc.setup_training(config)
    advised = int(re.search(r"Lower it to ([\d,]+\d)", str(raised.value))[1].replace(",", ""))
    assert 0.7e6 < advised < 1.1e6  # items of about 500 bytes
    hucc.setup_training(config.with_changes({"replay": {"capacity": advised}})).close()
    hucc.setup_training(config.with_changes({"max_steps": 1000})).close()  # it never fills


@pytest.mark.parametrize("variable", ["HUCC_MEMORY_SHARES", "LOCAL_WORLD_SIZE"])
def test_a_packed_run_is_checked_against_its_own_share(monkeypatch, variable):
    granted_mb = 4 * (machine.resident_bytes() // 2**20 + 500)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(granted_mb))
    config = tiny(**PICTURES, replay={"capacity": 2e6})  # about 1 GB
    hucc.setup_training(config).close()
    monkeypatch.setenv(variable, "4")
    with pytest.raises(hucc.ConfigError, match=r"for each of its 4 runs .*mem_gb to") as raised:
        hucc.setup_training(config)
    advised_gb = int(re.search(r"mem_gb to (\d+)", str(raised.value))[1])
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(advised_gb * 1024 + 100))
    hucc.setup_training(config).close()


def test_worker_processes_count_with_what_they_really_hold(monkeypatch):
    estimates = []
    monkeypatch.setattr("hucc.setup.check_memory", lambda *given: estimates.append(given[2]))
    monkeypatch.setattr("hucc.setup.resident_bytes", lambda: 0)  # of this process
    actors = {"threads": 2, "envs_per_thread": 2}
    config = tiny(env=toy_env("Heavy", workers=2), actors=actors, eval={"envs": 1})
    hucc.setup_training(config).close()
    # Four workers for training and one for evaluation, each with 100 MB and its interpreter.
    assert 5 * 110e6 < estimates[0] < 5 * 160e6


def test_a_cgroups_limit_counts_from_any_ancestor(monkeypatch, tmp_path):
    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("123456789\n")
    (own := tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    monkeypatch.setattr(machine, "_cgroup_files", lambda *_: [own])
    assert machine.usable_memory() == (123456789, "this container", 1)


@pytest.mark.parametrize(("quota", "cpus"), [("250000 100000", 3), ("max 100000", 64)])
def test_a_containers_quota_bounds_its_cpus(monkeypatch, tmp_path, quota, cpus):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(machine, "_cgroup_files", lambda *_: [tmp_path / "inner" / "cpu.max"])
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64))
    assert machine.usable_cpus() == cpus
