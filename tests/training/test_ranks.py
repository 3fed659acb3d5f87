"""Several learners in one run, started as torchrun starts them."""

import contextlib
import shutil
import signal
import sys
import types

import pytest
import torch
from helpers import background, environment, isolated, record, run, wait_until
from offline_toys import cartpole_dataset

import hucc
from hucc.checkpoints.store import read_checkpoint
from hucc.core.devices import gpu_identity
from hucc.training.ranks.group import gradient_backend
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.metrics import read_metrics

SMALL = "device=cpu replay.warmup=200 replay.batch_size=32 replay.samples_per_insert=2"
SEEDS = "seed=${oc.decode:${oc.env:RANK}}"  # a habit of torchrun's users
# torch's meeting point would listen on every interface, so the ranks meet through a file.
MEETING = """
import os, sys, torch.distributed
torch.distributed.init_process_group(
    "gloo", "file://" + os.environ["MEETING"], rank=int(os.environ["RANK"]), world_size=2
)
"""
# A gloo thread that outlives training can abort the process as it exits.
TRAIN = (
    MEETING
    + """
from pathlib import Path
from hucc.cli import main
before = {*Path("/proc/self/task").glob("*/comm")}  # the meeting's may not have their names yet
main(['train', *sys.argv[1:]])
gloo = {name for name in Path("/proc/self/task").glob("*/comm") if "gloo" in name.read_text()}
assert gloo and gloo <= before
"""
)


@contextlib.contextmanager
def two_ranks(folder, code, *arguments):
    meeting = folder.with_name(f"meeting-{len([*folder.parent.iterdir()])}-{id(code)}")
    meeting.unlink(missing_ok=True)
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "WORLD_SIZE": "2",
        "MEETING": str(meeting),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = sys.executable, "-c", code, *arguments
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                background(*command, env=environment(RANK=rank, **shared), preload="torch")
            )
            for rank in "01"
        ]


def training(folder, settings):
    small = "device=cpu" if "agent=ppo" in settings else SMALL  # PPO has no replay
    return two_ranks(folder, TRAIN, *f"{small} {settings}".split(), f"hydra.run.dir={folder}")


def finish(processes):
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def states(folder):
    return [read_checkpoint(newest_checkpoint(own)) for own in (folder, folder / "ranks" / "1")]


def alike(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def last_step(folder):
    return max((row["step"] for row in read_metrics(folder)), default=0)


@pytest.mark.slow
def test_ranks_share_the_rollouts_of_ppo(tmp_path):
    folder = tmp_path / "run"
    with training(folder, "agent=ppo max_steps=4096") as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0], outputs
    first, second = states(folder)
    assert alike(first["model"], second["model"])
    assert first["moment"] == {"steps": [2048, 2048], "updates": 4 * 16}
    assert "captured:" in outputs[0]
    assert "runs in torch" not in outputs[0]


@pytest.mark.slow
def test_ranks_relabel_their_own_episodes(tmp_path):
    folder, env = tmp_path / "run", "env=gym env.id=goal_toys:Walk-v0 env.wrappers=[normalize]"
    settings = f"agent=dqn agent.hindsight=4 {env} max_steps=800 checkpoint.keep_replay=true"
    with training(folder, settings) as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0], outputs
    first, second = states(folder)
    assert alike(first["model"], second["model"])
    assert first["counters"]["updates"] > 0
    assert all(each["replay_rings"]["items"]["end"] > 4 * 400 for each in (first, second))


@pytest.mark.slow
def test_ranks_make_an_offline_runs_updates_together(tmp_path):
    path, folder = cartpole_dataset(tmp_path), tmp_path / "run"
    settings = f"replay.dataset={path}", "max_steps=50", "device=cpu", f"hydra.run.dir={folder}"
    with two_ranks(folder, TRAIN, *settings) as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0], outputs
    first, second = states(folder)
    assert alike(first["model"], second["model"])
    assert first["step"] == first["counters"]["updates"] == 50
    assert (first["actors"]["dataset"]["masses"] != second["actors"]["dataset"]["masses"]).any()


# The second rank alone runs a user's code between updates, and later adds a hook.
UNEVEN = (
    MEETING
    + """
import hucc
from hucc.training.updates import updater
rank, (folder, graph) = int(os.environ["RANK"]), sys.argv[1:]
updater._CHECK_INTERVAL = [1e9, 0.1][rank]
settings = "agent=ppo device=cpu agent.steps=8 max_steps=256 optim.eps=1e-3 optim.lr=1e-3"
with hucc.setup_training(hucc.compose(*settings.split(), f"learner.graph={graph}")) as setup:
    if rank:
        setup.learner.every(11, lambda: None)
        setup.learner.every(50, lambda: setup.model.register_forward_hook(lambda *_: None))
    hucc.train(setup, folder)
"""
)


@pytest.mark.slow
def test_ranks_record_and_give_up_together_and_agree_with_torch(tmp_path):
    weights = []
    for graph in ("false", "auto"):
        with two_ranks(tmp_path / graph, UNEVEN, str(tmp_path / graph), graph) as processes:
            codes, outputs = finish(processes)
        assert codes == [0, 0], outputs
        first, second = states(tmp_path / graph)
        assert alike(first["model"], second["model"])
        weights.append(first["model"])
    log = (tmp_path / "auto" / "train.log").read_text()
    assert log.index("captured:") < log.index("runs in torch, because another rank's does")
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-5)


# Each rank draws other numbers, and its actors draw while it resets.
RESETTING = (
    MEETING
    + """
import hucc, torch
from hucc.agents.dqn import DqnLearner

class Mine(DqnLearner):
    capturable = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.add_network("guess", self.agent.spaces.observation, 1)
        self.by_hand = torch.nn.Linear(4, 1)
        self.every(20, lambda: [self.reset(name) for name in ("q.layers.1", "guess.layers.0")])

    def td_loss(self, q, target):
        self.minimize(self.guess(self.observation(self.batch, 0)).square(), "guess")
        return super().td_loss(q, target)

hucc.train(hucc.compose("agent=dqn", "agent.learner=__main__:Mine", *sys.argv[2:]), sys.argv[1])
"""
)


@pytest.mark.slow
def test_ranks_add_and_reset_networks_alike(tmp_path):
    folder, settings = tmp_path / "run", f"{SMALL} max_steps=2500 model.hidden=[8] inference=torch"
    with two_ranks(folder, RESETTING, str(folder), *settings.split()) as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0], outputs
    first, second = states(folder)
    assert first["moment"]["updates"] > 40
    assert alike(first["model"], second["model"])
    assert alike(first["inherited"], second["inherited"])
    assert "runs in torch" not in (folder / "train.log").read_text()


@pytest.mark.slow
def test_ranks_share_their_normalisation(tmp_path):
    folder = tmp_path / "run"
    settings = "agent=ppo env=pendulum env.wrappers=[normalize] actors.envs_per_thread=4"
    with training(folder, f"{settings} agent.steps=32 max_steps=512 eval.episodes=1") as processes:
        codes, outputs = finish(processes)
    assert codes == [0, 0], outputs
    first, second = (state["wrappers"][0]["obs"] for state in states(folder))
    assert first.tolist() == second.tolist()
    assert first[0].tolist() == [512 + 2 * 4] * 3  # every step and first observation of both


@pytest.mark.slow
def test_ranks_average_batch_norm_and_the_return_scale(tmp_path):
    code = (
        MEETING
        + """
import hucc
from hucc.training.ranks.group import Ranks
from hucc.training.ranks.statistics import SharedStatistics
ranks = Ranks()
with hucc.setup_training({"agent": {"kind": "ppo"}, "device": "cpu"}) as setup:
    norm = setup.model["norm"] = torch.nn.BatchNorm1d(1, momentum=1)
    norm(torch.tensor([[[0.0], [2]], [[3.0], [9]]][ranks.rank]))
    (scale,) = setup.learner.running_averages()
    scale.fill_([4, 8][ranks.rank])
    with ranks.joined(None), ranks.averaging_gradients(None, 60):
        SharedStatistics(ranks, setup).share_averages()
print(norm.running_mean.item(), norm.running_var.item(), scale.item())
"""
    )
    with two_ranks(tmp_path / "run", code) as processes:
        _, outputs = finish(processes)
    assert [output.splitlines()[-1] for output in outputs] == ["3.5 10.0 6.0"] * 2


@pytest.mark.slow
def test_a_step_takes_the_mean_gradient_before_it_is_clipped(tmp_path):
    code = (
        MEETING
        + """
import threading
from hucc.config import parse_config
from hucc.training.ranks.group import Ranks
ranks, weight = Ranks(), torch.nn.Parameter(torch.zeros(2))
rare, unused = (torch.nn.Parameter(torch.zeros(())) for _ in 'ab')
sgd = {"kind": "sgd", "lr": 1, "momentum": 0, "weight_decay": 0, "max_grad_norm": 6.5}
optimizer = parse_config({"optim": sgd}).optim.build([weight, rare, unused])
weight.grad = torch.tensor([[6.0, -2], [0.0, 10]][ranks.rank])
rare.grad = [None, torch.tensor(24.0)][ranks.rank]
with ranks.joined(None), ranks.averaging_gradients(None, 60):
    if ranks.is_first:  # one on another thread is no business of the other rank's
        private = threading.Thread(target=torch.optim.SGD([unused], 1).step)
        private.start()
        private.join()
    optimizer.step()
print([round(x, 4) for x in (*weight.tolist(), rare.item())], unused.grad)
"""
    )
    with two_ranks(tmp_path / "run", code) as processes:
        _, outputs = finish(processes)
    assert [output.splitlines()[-1] for output in outputs] == ["[-1.5, -2.0, -6.0] None"] * 2


@pytest.mark.slow
def test_a_signal_to_one_rank_saves_both_and_the_resumed_run_equals_an_unbroken_one(tmp_path):
    settings = "env=pendulum agent=sac deterministic=true actors.threads=2"
    settings += " actors.first_rank_threads=1 eval.interval=2000 env.wrappers=[normalize]"
    folder, unbroken = tmp_path / "run", tmp_path / "unbroken"
    with training(folder, f"{settings} max_steps=1e9") as processes:
        wait_until(lambda: last_step(folder) > 2000)
        processes[1].send_signal(signal.SIGTERM)
        codes, outputs = finish(processes)
    assert codes == [143, 143], outputs
    assert record(folder)["state"] == "preempted"
    assert "Interrupted and saved" in outputs[0]
    assert "Interrupted" not in outputs[1]

    budget = f"max_steps={states(folder)[0]['step'] + 1500}"
    for each in (folder, unbroken):
        with training(each, f"{settings} {budget}") as processes:
            codes, outputs = finish(processes)
        assert codes == [0, 0], outputs
    first, second = states(folder)
    assert alike(first["model"], second["model"])
    assert torch.equal(first["learner"]["log_temperatures"], second["learner"]["log_temperatures"])
    assert alike(first["model"], states(unbroken)[0]["model"])
    assert [len(state["actors"]["actors"]) for state in (first, second)] == [1, 2]
    assert first["step"] == first["actors"]["steps"] + second["actors"]["steps"]
    ours, theirs = (state["actors"]["actors"][0]["rng"] for state in (first, second))
    assert ours.tolist() != theirs.tolist()

    with pytest.raises(hucc.ConfigError, match="trained by 2 ranks, and this run has 1"):
        hucc.train(hucc.compose(*f"{SMALL} {settings} {budget}".split()), folder)


@pytest.mark.slow
def test_a_lost_rank_fails_the_run_which_resumes_even_without_that_ranks_files(tmp_path):
    folder = tmp_path / "run"
    with training(folder, f"{SEEDS} max_steps=1e9 checkpoint.interval_s=0.2") as processes:
        wait_until(lambda: newest_checkpoint(folder) and last_step(folder) > 3000)
        processes[1].kill()
        codes, outputs = finish(processes)
    assert codes[0] == 1
    assert "Traceback" not in outputs[0]
    assert "rank 0 lost another rank" in record(folder)["error"]

    saved = int(newest_checkpoint(folder).stem)
    shutil.rmtree(folder / "ranks")
    with training(folder, f"{SEEDS} max_steps={saved + 2000}") as processes:
        assert finish(processes)[0] == [0, 0]
    first, second = states(folder)
    assert alike(first["model"], second["model"])
    assert record(folder)["resumed_from"] == ["a lost replay"]
    assert saved + 2000 <= first["step"] < saved + 2100
    steps = [row["step"] for row in read_metrics(folder)]
    assert steps == sorted(set(steps))


@pytest.mark.slow
def test_when_one_ranks_env_fails_both_save(tmp_path):
    folder = tmp_path / "run"
    faulty = "env=gym env.id=toys:Faulty-v0 +env.args.fault=raise"
    faulty += " +env.args.at=60 eval.interval=null"
    spare = "import toys\nif os.environ['RANK'] == '0':\n    del toys.Faulty.step\nfrom hucc"
    code = TRAIN.replace("from hucc", spare)
    with two_ranks(
        folder, code, *f"{SMALL} {faulty}".split(), f"hydra.run.dir={folder}"
    ) as processes:
        assert finish(processes)[0] == [1, 1]
    assert record(folder)["error"].endswith("rank 1 failed. The cause is in ranks/1/train.log.")
    assert "the gearbox fell off" in (folder / "ranks" / "1" / "train.log").read_text()
    first, second = states(folder)
    assert first["moment"] == second["moment"]
    assert first["moment"]["updates"] > 10


@pytest.mark.slow
def test_torchrun_itself_makes_one_run(tmp_path):
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    settings = *SMALL.split(), "max_steps=2000", "final_updates=5"
    run(
        *isolated(),
        *torchrun,
        "-m",
        "hucc",
        "train",
        *settings,
        cwd=tmp_path,
        env=environment(GLOO_SOCKET_IFNAME="lo"),
    )
    (folder,) = tmp_path.glob("outputs/*/*")
    first, second = states(folder)
    assert record(folder)["state"] == "done"
    assert alike(first["model"], second["model"])


@pytest.mark.parametrize(
    ("uuids", "backend", "reason"),
    [
        (["a", "b"], "nccl", "of its own"),  # as with gpus_per_task=1, where both are GPU 0
        (["a", "a"], "gloo", "share a GPU"),
        (["a", None], "gloo", "not every rank"),
    ],
)
def test_nccl_is_chosen_by_the_gpus_uuids(monkeypatch, uuids, backend, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    gpus = []
    for uuid in uuids:
        properties = types.SimpleNamespace(uuid=uuid)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, own=properties: own)
        gpus.append(gpu_identity(torch.device("cuda:0" if uuid else "cpu")))
    assert gradient_backend(gpus)[0] == backend
    assert reason in gradient_backend(gpus)[1]
