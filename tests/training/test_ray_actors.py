"""Actors on Ray. It may reach for other addresses, so it runs where there is only loopback."""

import os
import signal
import threading
import time
from pathlib import Path

import hydra
import numpy as np
import pytest
from helpers import HUCC, background, isolated, record, run, tiny, toy_env, wait_until
from offline_toys import cartpole_dataset

import hucc
from hucc import _native
from hucc.cli.train import _config_for
from hucc.hydra_ext.composition import isolated_hydra
from hucc.models.inference import Weights
from hucc.ray_worker import Worker
from hucc.replay.batch import Batch
from hucc.training.ray.actors import Link, RayWorkers
from hucc.training.ray.transport import Receiver, Rows
from hucc_launch.folders.metrics import read_metrics
from hucc_launch.folders.run_folder import RunFolder


class InProcess:
    """What a fleet needs of Ray, with workers that are plain objects here."""

    exceptions = None

    def __init__(self):
        self.workers = []

    def remote(self, config=None, **options):
        if config is None:
            return lambda _: self
        self.workers.append(worker := Worker(config))
        call = type("Call", (), {"remote": staticmethod(worker.ship)})
        return type("Handle", (), {"ship": call})

    def get(self, value, timeout=None):
        return value

    put = get


@pytest.fixture
def linked():
    """A setup whose replays two such workers fill."""
    ray, setups = InProcess(), []

    def link(config):
        setups.append(setup := hucc.setup_training(config))
        remote = config.with_changes({"actors": {"ray": {"shipment": 20}, "envs_per_thread": 3}})
        layout = setup.agent.item_layouts(setup.eval_envs.stacks)["main"]
        fleet = RayWorkers(
            ray,
            remote,
            remote.actors.ray,
            1,
            layout,
            Weights(setup.model),
            setup.source.stores,
            setup.wrapping,
        )
        return setup, fleet, [Link(fleet, index) for index in range(2)], ray.workers

    yield link
    for setup in (*setups, *(worker._setup for worker in ray.workers)):
        setup.close()


def test_workers_get_a_datasets_statistics_and_need_no_file(linked, tmp_path):
    replay = {"dataset": str(path := cartpole_dataset(tmp_path)), "dataset_share": 0.5}
    setup, _, links, workers = linked(tiny(env={"wrappers": ["normalize"]}, replay=replay))
    while setup.source.replay.inserted < 100:
        for link in links:
            link.step()
    for wrapping in (setup.wrapping, *(each._setup.wrapping for each in workers)):
        np.testing.assert_allclose(wrapping.shared[0]["obs"][1], np.load(path)["obs"].mean(0), 1e-4)
    path.unlink()
    Worker(setup.config.to_dict())._setup.close()


AGENTS = {
    "apex": {"n_step": 1},
    "r2d2": {"burn_in": 0, "length": 2, "n_step": 1},
    "efficientzero": {"block": 3, "pool": 2, "random_steps": 1e9},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_shipped_items_cover_their_own_steps_and_frames(linked, agent):
    env = toy_env("Counting") | {"wrappers": [{"kind": "frame_stack", "depth": 3}]}
    setup, fleet, links, _ = linked(
        tiny(env=env, agent={"kind": agent} | AGENTS[agent], replay={"alpha": 0})
    )
    while setup.source.replay.inserted < 2500:  # every ring wraps round
        for link in links:
            link.step()
    stacks = Batch.of(setup.source.replay.sample(1000)).data[
        "obs"
    ]  # [window, batch, depth, (tag, t)]
    tags, times = stacks[..., 0], stacks[..., 1]
    assert (tags == tags[:1, :, :1]).all()
    assert (times == np.maximum(0, times[..., -1:] + [-2, -1, 0])).all()
    assert set(np.diff(times[..., -1], axis=0).ravel()) == {0, 1}
    assert len(np.unique(tags)) > 100
    episodes, _, length = fleet.progress.take_episodes()
    assert length / episodes == pytest.approx(4, abs=0.4)
    assert length == pytest.approx(fleet.progress.steps, abs=2 * 3 * 7)


def test_a_worker_waits_until_it_is_asked_and_follows_the_learner(linked):
    setup, fleet, links, workers = linked(
        tiny(env={"kind": "pendulum", "wrappers": ["normalize"]}, agent={"kind": "sac"})
    )
    for link in links * 3:
        link.step()
    first, second = (worker._setup for worker in workers)
    time.sleep(0.3)
    assert 20 < first.source.replay.inserted - first.source.replay.sampled <= 2 * 20 + 16 + 3

    bias = setup.model["pi"].layers[0].bias
    bias.data.fill_(0.5)
    fleet.weights.publish()
    setup.source.replay.largest_mass = 7
    for link in links * 3:
        link.step()
    assert (second.source.actors.weights.locker.latest()[1]["pi.layers.0.bias"] == 0.5).all()
    assert setup.source.replay.save_index()["masses"][-1] == 7
    assert second.source.actors.progress.steps == pytest.approx(fleet.progress.steps, abs=59)
    count = setup.wrapping.shared[0]["obs"][0, 0]  # of both workers' steps and first observations
    assert count == pytest.approx(fleet.progress.steps + 2 * 3, abs=2 * 3)


def test_rebel_ships_both_its_replays(linked):
    agent = {"kind": "rebel", "iterations": 4, "policy_network": True}
    setup, _, links, _ = linked(tiny(env={"kind": "kuhn_poker"}, agent=agent))
    while setup.source.replay.inserted < 200:
        links[0].step()
    assert setup.source.stores["policy"].inserted >= setup.source.replay.inserted / 2


def workers_of(process):
    """Ray's processes for it, which are those in its network namespace."""
    own, found = Path(f"/proc/{process.pid}/ns/net").readlink(), []
    for pid in run("pgrep", "-f", "^ray::_Worker", check=False).stdout.split():
        if os.path.realpath(f"/proc/{pid}/ns/net").endswith(str(own)):
            found.append(int(pid))
    return found


@pytest.mark.parametrize(
    ("settings", "goal"),
    [
        ("cartpole_apex actors.envs_per_thread=8", 475),
        (
            "catch_efficientzero env.rows=4 env.columns=3 "
            "agent.unroll=3 agent.simulations=8 agent.value_prefix=false max_steps=3e4 "
            "eval.interval=250 actors.ray.shipment=16",
            1,
        ),
    ],
    ids=["apex", "efficientzero"],
)
@pytest.mark.slow
def test_it_learns_with_two_workers_while_one_is_killed(tmp_path, settings, goal):
    """Its first evaluation waits until then."""
    (tmp_path / "gate.py").write_text(
        "import os, time, hucc.evaluation.scoring\n"
        "def evaluate(*arguments):\n"
        "    open('waiting', 'w').close()\n"
        "    while not os.path.exists('killed'):\n"
        "        time.sleep(0.05)\n"
        "    scores = hucc.evaluation.scoring.play_episodes(*arguments)\n"
        "    return scores if 'was lost' in open('run/train.log').read() else {'eval/return': -9}"
    )
    own = f"stop_at_return={goal}", "device=cpu", "eval.function=gate:evaluate", "hydra.run.dir=run"
    command = *isolated(), HUCC, "train", "actors=ray", *f"experiment={settings}".split(), *own
    with background(*command, cwd=tmp_path) as process:
        wait_until(lambda: (tmp_path / "waiting").exists() or process.poll(), timeout_s=200)
        os.kill(
            wait_until(lambda: len(found := workers_of(process)) == 2 and found)[0], signal.SIGKILL
        )
        (tmp_path / "killed").touch()
        output = process.communicate(timeout=200)[0]
    assert record(tmp_path / "run")["state"] == "done", output
    assert output.count("was lost. Starting a replacement") == 1
    last = read_metrics(tmp_path / "run")[-1]
    assert last["eval/return"] >= goal
    ratio = hucc.compose(f"experiment={settings.split()[0]}").replay.samples_per_insert
    assert last["replay/samples_per_insert"] == pytest.approx(ratio, rel=0.3)


def test_what_needs_local_actors_is_refused():
    with pytest.raises(hucc.ConfigError, match=r"deterministic: .* incompatible with actors=ray"):
        hucc.compose("actors=ray", "deterministic=true")


def test_a_slow_threads_items_find_their_steps_or_none():
    def replay(steps):
        return _native.Replay({}, 8, 0, 0, 0, {"x": ((), "int64")}, steps, window=1)

    ours, lock = replay(steps=100), threading.Lock()
    receivers = [Receiver(ours, lock), Receiver(ours, lock)]
    nothing = {"_window": np.zeros((0, 1), np.int64), "_mass": np.zeros(0, np.float32)}
    for first in range(0, 60, 2):
        for worker, receiver in enumerate(receivers):
            receiver.put(Rows(first, {"x": 1000 * worker + np.arange(first, first + 2)}, nothing))
    late = {"_window": np.array([[0], [11]]), "_mass": np.ones(2, np.float32)}
    receivers[1].put(Rows(60, {"x": np.zeros(0, np.int64)}, late))
    assert set(ours.sample(50)[0]["x"].ravel()) == {1011}


@pytest.mark.parametrize("overrides", [["actors=ray"], ["++actors.ray.address=far:1"]])
def test_a_resume_can_move_the_actors_and_keeps_their_settings(tmp_path, overrides):
    saved = tiny(
        actors={"envs_per_thread": 4, "ray": {"workers": 7} if "+" in overrides[0] else None}
    )
    RunFolder(tmp_path).write_config(saved.to_dict())
    with isolated_hydra():
        actors = _config_for(
            RunFolder(tmp_path), hydra.compose("config", overrides), overrides
        ).actors
    assert actors.envs_per_thread == 4
    assert (actors.ray.workers, actors.ray.address) == (
        (7, "far:1") if saved.actors.ray else (2, None)
    )
