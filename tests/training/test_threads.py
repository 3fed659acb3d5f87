"""How many threads a learner gets by default."""

import pytest
import torch
from helpers import tiny
from small_agents import AGENTS

import hucc

LARGE = {"model": {"hidden": [750, 750]}}


@pytest.mark.parametrize(
    ("agent", "changes", "threads"),
    [
        ("sac", {"replay": {"samples_per_insert": 256}}, 1),
        ("sac", LARGE | {"replay": {"samples_per_insert": 256}}, 6),
        ("sac", LARGE | {"replay": {"samples_per_insert": 4}}, 4),
        ("sac", LARGE | {"replay": {"samples_per_insert": None}}, 4),
        ("sac", LARGE | {"learner": {"threads": 3}}, 3),
        ("ppo", LARGE, 6),
    ],
)
def test_a_large_model_gets_the_cpus_that_no_busy_actor_needs(agent, changes, threads, monkeypatch):
    monkeypatch.setenv("HUCC_CPUS", "6")
    defaults = {"actors": {"threads": 2}, "learner": {"threads": None}}
    config = tiny(**AGENTS[agent]).with_changes(defaults).with_changes(changes)
    try:
        with hucc.setup_training(config) as setup:
            assert len(setup.kernels[1]) == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
