"""Everything that depends on the device. `make gpu-check` runs the tests marked `cuda` on a GPU,
and test_standin.py runs most of them on a stand-in accelerator."""

import collections
import contextlib
import dataclasses
import functools
import re
import signal
import sys
import time

import numpy as np
import pytest
import torch
from helpers import fill, needs_hardware, run, same_weights, tiny, unbounded, wait_until
from offline_toys import cartpole_dataset
from small_agents import AGENTS, SEARCH, assert_captured_updates_agree, filled, first_batch
from torch import nn

import hucc
from hucc.agents.dqn import DqnLearner
from hucc.agents.ppo import PpoLearner
from hucc.config.groups import AGENTS as BUILT_IN
from hucc.core import devices
from hucc.core.tensors import Download, SideStream, upload
from hucc.models.copying import frozen_copy
from hucc.models.precision import add_precision_hooks, network_precision
from hucc.training.experience import minibatches
from hucc.training.updates import cuda_graph
from hucc.training.updates.updater import Updater
from hucc_launch.folders.metrics import read_metrics

GPU = devices.gpu_module()
ON_GPU = [pytest.mark.cuda, needs_hardware(GPU.is_available(), "CUDA")]
ON_REAL_GPU = [*ON_GPU, needs_hardware(GPU is torch.cuda, "a real GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]
REAL_DEVICES = ["cpu", pytest.param("cuda", marks=ON_REAL_GPU)]


def marked(marks):
    return lambda test: functools.reduce(lambda inner, mark: mark(inner), marks, test)


def updated(settings, **changes):
    """The loss of a first update, and the gradients that it left."""
    with filled(settings, **changes) as (setup, batch):
        torch.manual_seed(0)
        update = setup.learn(batch)
        gradients = [p.grad.flatten() for p in setup.model.parameters() if p.grad is not None]
    return update.metrics["loss"].detach().mean().cpu(), torch.cat(gradients).cpu()


@contextlib.contextmanager
def no_waits():
    """Within, an operation that makes the host wait for the GPU raises."""
    GPU.set_sync_debug_mode("error")
    try:
        yield
    finally:
        GPU.set_sync_debug_mode("default")


def test_every_built_in_agent_is_tried_here():
    assert BUILT_IN.keys() <= AGENTS.keys()


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.parametrize(
    "agent", ["apex", "cnn", "r2d2", "sac", "encoder", "rebel", "efficientzero", "resnet"]
)
def test_bfloat16_rounds_an_update_but_keeps_its_direction(settings, device):
    exact_loss, exact = updated(settings, device=device)
    loss, rounded = updated(settings, device=device, learner={"precision": "bfloat16"})
    assert loss.dtype == rounded.dtype == torch.float32
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.05)
    assert not torch.equal(rounded, exact)
    assert torch.cosine_similarity(rounded, exact, 0) > 0.9


@pytest.mark.parametrize("device", REAL_DEVICES)
def test_bfloat16_covers_the_networks_but_not_targets_lstms_or_backward_passes(device):
    seen = {}

    def note(name):
        return lambda *values: seen.update({name: torch.is_autocast_enabled(device)})

    changes = {"device": device, "learner": {"precision": "bfloat16"}}
    with filled(AGENTS["r2d2"], **changes) as (setup, batch):
        network, update = setup.model["q"], setup.learner.update
        network.torso.layers[0].register_forward_hook(lambda *x: seen.update(torso=x[2].dtype))
        network.lstm.register_forward_pre_hook(note("lstm"))
        network.head.weight.register_hook(note("backward"))
        network.head.register_forward_hook(lambda *x: seen.update(output=x[2].dtype))

        def with_a_target(*arguments):
            ones, powers = torch.ones(1, 3), 0.997 ** torch.arange(3)
            seen["target"] = (ones.to(device) @ powers.to(device)).item()
            return update(*arguments)

        setup.learner.update = with_a_target
        setup.learn(batch)
    assert seen.pop("target") == pytest.approx(1 + 0.997 + 0.997**2, rel=1e-6)
    assert seen == {
        "torso": torch.bfloat16,
        "lstm": False,
        "backward": False,
        "output": torch.float32,
    }


@pytest.mark.parametrize("device", REAL_DEVICES)
def test_an_lstm_inside_a_users_network_runs_in_float32_and_a_failure_ends_autocast(device):
    network, seen = nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 2)).to(device), []
    network[1].register_forward_hook(lambda _, x, y: seen.extend([x[0].dtype, y[0].dtype]))
    add_precision_hooks(network)
    with network_precision(torch.device(device), "bfloat16"):
        network(torch.ones(1, 2, device=device))
        with pytest.raises(RuntimeError):
            network(torch.ones(1, 3, device=device))
        assert not torch.is_autocast_enabled(device)
    assert seen == [torch.float32] * 2


def test_outputs_are_float32_whatever_holds_them():
    @dataclasses.dataclass(frozen=True)
    class Output:
        by_name: dict
        distribution: torch.distributions.Normal

    class Network(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return Output(
                collections.defaultdict(list, y=y), torch.distributions.Normal(y, y.exp())
            )

    add_precision_hooks(network := Network(2, 2))
    with network_precision(torch.device("cpu"), "bfloat16"):
        output = network(torch.ones(1, 2))
    assert output.by_name["y"].dtype == output.distribution.rsample().dtype == torch.float32


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.slow
def test_a_compiled_update_equals_a_plain_one(device):
    graphs = []
    torch._dynamo.register_backend(
        lambda graph, _: graphs.append(graph) or graph, f"noting_{device}"
    )
    cases = (
        ("sac", "float32"),
        ("r2d2", "float32"),
        ("efficientzero", "float32"),
        ("sac", "bfloat16"),
    )
    for agent, precision in cases:
        graphs.clear()
        torch.compiler.reset()
        plain = {"precision": precision}
        compiled = plain | {"torch_compile": f"noting_{device}"}
        found = updated(AGENTS[agent], device=device, learner=compiled)
        assert graphs
        expected = updated(AGENTS[agent], device=device, learner=plain)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    with pytest.raises(hucc.ConfigError, match=r"learner.torch_compile: .* Did you mean inductor"):
        hucc.setup_training(tiny(learner={"torch_compile": "inducter"}))


@pytest.mark.parametrize("name", DEVICES)
def test_a_copy_on_a_side_stream_comes_back_whole(name):
    devices.prepare_thread(device := devices.resolve_device(name))
    stream, values = SideStream(device), np.arange(1 << 20, dtype=np.float32)
    with stream.entered():
        doubled = 2 * upload({"x": values}, device)["x"]
    stream.record_learner_use(doubled)
    np.testing.assert_array_equal(Download({"x": doubled + 1}).result()["x"], 2 * values + 1)


def test_late_priorities_still_go_to_their_own_items():
    with hucc.setup_training(unbounded(replay={"alpha": 1, "warmup": 10**4})) as setup:
        fill(setup, 3)
        setup.source._defers_priorities = True  # as on a GPU
        for item, priority in ((1, 500.0), (2, 900.0)):
            setup.source.feedback(np.array([item]), hucc.Update({}, torch.tensor([priority])), item)
        masses = setup.source.replay.save_index()["masses"]
    assert masses[1] == pytest.approx(500, rel=1e-4)
    assert masses[2] < 100


@pytest.mark.parametrize("device", DEVICES)
def test_the_setups_policy_follows_the_weights_and_leaves_batch_norm_alone(device):
    with filled(AGENTS["resnet"], device=device) as (setup, batch):
        policy = setup.policy
        setup.learn(batch)
        before = {name: value.cpu().clone() for name, value in setup.model.state_dict().items()}
        assert any("running_mean" in name for name in before)
        policy(setup.eval_envs.reset(seed=0))
        assert all(module.training for module in setup.model.modules())
        for model in (setup.model, policy.model):
            assert all(torch.equal(v.cpu(), before[k]) for k, v in model.state_dict().items())


@pytest.mark.parametrize("device", DEVICES)
def test_every_copy_of_an_lstm_is_flattened(device, monkeypatch):
    flattened = []
    flatten = nn.LSTM.flatten_parameters
    monkeypatch.setattr(nn.LSTM, "flatten_parameters", lambda x: flattened.append(x) or flatten(x))
    with hucc.setup_training(tiny(device=device, **AGENTS["r2d2"])) as setup:
        copies = setup.learner._target.network.lstm, frozen_copy(setup.model)["q"].lstm
    for lstm in copies:
        assert lstm in flattened
        if lstm.weight_ih_l0.is_cuda:
            assert len({weight.untyped_storage().data_ptr() for weight in lstm.parameters()}) == 1


@marked(ON_GPU)
@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.sum().item(),
        lambda x: x.numpy(force=True),
        lambda x: x[x > 0],
        lambda x: x + torch.ones(2).to(x.device),
        lambda x: x.new_tensor([1, 2]),
    ],
)
def test_the_check_for_waits_finds_them(waiting):
    values = torch.ones(2, device=devices.resolve_device("cuda"))
    with no_waits(), pytest.raises(RuntimeError, match="synchronizing"):
        waiting(values)


@marked(ON_GPU)
@pytest.mark.parametrize("agent", AGENTS)
def test_no_update_waits_for_the_host(settings):
    """From the first update on, through the targets' updates, and after loading a state."""
    changes = {"device": "cuda", "optim": {"max_grad_norm": 10, "lr_ramp": 2}}
    if hasattr(tiny(**settings).agent, "target_interval"):
        changes["agent"] = {"target_interval": 2}
    with filled(settings, **changes) as (setup, batch):
        torch.use_deterministic_algorithms(False)  # CUDA's deterministic kernels may wait
        with no_waits():
            losses = [setup.learn(batch, number).metrics["loss"] for number in range(3)]
        setup.load_state_dict(setup.state_dict(paused=True))
        with no_waits():
            setup.learn(batch, 3)
    assert all(devices.is_gpu(loss.device) and loss.isfinite().all() for loss in losses)


class SeesNext(PpoLearner):
    """hucc cannot know what a user's class reads."""


@marked(ON_GPU)
@pytest.mark.parametrize(
    ("agent", "sides"),
    [({}, 1), ({"lstm_width": 4}, 1), ({"learner": f"{__name__}:SeesNext"}, 2)],
    ids=["plain", "recurrent", "variant"],
)
def test_a_rollout_is_uploaded_once_and_gathered_on_the_gpu(agent, sides, monkeypatch):
    config = tiny(
        device="cuda",
        deterministic=True,
        env={"kind": "cartpole", "max_episode_steps": 14},
        agent={"kind": "ppo", "steps": 40, "minibatches": 2, "epochs": 3} | agent,
        actors={"threads": 2, "envs_per_thread": 2},
    )
    sent = []

    def counted(arrays, device):
        sent.extend(each.nbytes for each in arrays.values())
        return upload(arrays, device)

    monkeypatch.setattr(minibatches, "upload", counted)
    with hucc.setup_training(config) as setup:
        source = setup.source
        for _ in range(2):
            sent.clear()
            wait_until(source.await_targets, poll_s=0)
            windows, items = source.rollout.windows(), source.rollout.items()
            assert items["truncated"].any()
            assert items["terminated"].any()
            for _ in range(6):
                with no_waits():
                    batch = setup.prefetcher.load(source.next_batch())
                rows = batch.ids - source.items_produced
                for name, values in windows.items():
                    steps = values if "lstm_width" in agent else values.reshape(2, 160, -1)
                    expected = steps[:sides].take(rows, 1 + ("lstm_width" in agent))
                    assert devices.is_gpu(batch.data[name].device)
                    np.testing.assert_array_equal(batch.data[name].cpu(), expected)
                source.feedback(batch.ids, hucc.Update({}), 0)
            others = source.rollout.order(), *items.values()
            on_observations = sum(sent) - sum(each.nbytes for each in others)
            assert 0.5 < on_observations / sum(each.nbytes for each in windows.values()) < 0.65


@marked(ON_GPU)
@pytest.mark.parametrize("agent", ["apex", "cnn", "r2d2", "team", "rebel"])
def test_an_update_on_the_gpu_equals_one_on_the_cpu(settings):
    """For the agents whose update draws no noise. cuDNN may compute in TF32."""
    with filled(settings, device="cpu") as (setup, batch), filled(settings, device="cuda") as other:
        on_cpu, on_gpu = setup.learn(batch), other[0].learn(batch.to(other[0].device))
    for name, expected in on_cpu.metrics.items():
        torch.testing.assert_close(on_gpu.metrics[name].cpu(), expected, atol=2e-3, rtol=1e-2)


@marked(ON_GPU)
@pytest.mark.parametrize("agent", AGENTS)
def test_a_cuda_graph_learns_as_torch_does(agent, settings):
    changes = {"device": "cuda", "optim": {"max_grad_norm": 10, "lr_ramp": 6}}
    assert_captured_updates_agree(settings, 8, **changes)


class WithItsOwnOptimizer(DqnLearner):
    kind = torch.optim.Adam

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mean = nn.Parameter(torch.ones(4, device=devices.device_of(self.online)))
        self.own = self.kind([self.mean], 0.1)

    def update(self, batch, weights):
        self.own.zero_grad()
        (self.mean - batch["reward"].mean()).sin().sum().backward()
        self.own.step()
        return super().update(batch, weights)


class Resetting(DqnLearner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.add_network("guess", self.agent.spaces.observation, 1)
        self.every(6, lambda: [self.reset(name) for name in ("q.layers.1", "guess")])

    def td_loss(self, q, target):
        self.minimize(self.guess(self.observation(self.batch, 0)).square(), "guess")
        self.log_metric("count", self.updates)
        return super().td_loss(q, target)


@marked(ON_GPU)
def test_a_cuda_graph_counts_and_goes_on_after_a_reset():
    agent, states = {"kind": "dqn", "learner": f"{__name__}:Resetting"}, []
    for graph in (False, True):
        with filled({"agent": agent}, device="cuda", learner={"graph": graph}) as (setup, batch):
            updater = Updater(setup)
            for number in range(17):
                assert updater.update(batch, number).metrics["count"].item() == number
                if number == 4:
                    updater.check()
            assert (updater.captured_updates >= 9) == graph
            state = setup.model.state_dict() | setup.inherited_state()
            states.append({name: each.cpu() for name, each in state.items()})
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-5)


@marked(ON_GPU)
@pytest.mark.parametrize("kind", ["Adam", "AdamW", "NAdam", "RMSprop", "SGD"])
def test_a_users_optimiser_works_in_a_cuda_graph_as_it_is(kind, monkeypatch):
    monkeypatch.setattr(WithItsOwnOptimizer, "kind", getattr(torch.optim, kind))
    agent, means = {"kind": "dqn", "learner": f"{__name__}:WithItsOwnOptimizer"}, []
    for graph in (False, True):
        with filled({"agent": agent}, device="cuda", learner={"graph": graph}) as (setup, batch):
            updater = Updater(setup)
            for number in range(8):
                updater.update(batch, number)
            updater.check()
            assert (updater.captured_updates >= 5) == graph
            means.append(setup.learner.mean.detach().cpu())
            # Or its checkpoints could not be resumed on the CPU.
            assert not setup.learner.own.param_groups[0].get("capturable")
    torch.testing.assert_close(*means, rtol=1e-4, atol=1e-4)


@marked(ON_GPU)
@pytest.mark.parametrize("drawing", ["actors", "prepare"])
def test_no_other_thread_draws_during_a_capture(drawing, monkeypatch):
    agent = SEARCH | {"random_steps": 0}  # it draws its actions on the device
    config = unbounded(agent=agent, device="cuda", learner={"graph": True}).with_changes(
        {"actors": {"devices": ["cuda"]}, "replay": {"warmup": 10**5}}
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 10)
        updater, update = Updater(setup), cuda_graph.record_update
        batch = setup.prefetcher.load(first_batch(setup))
        updater.update(batch, 0)

        def prepare(data, _):
            for _ in range(100):
                torch.rand_like(data["reward"])
                time.sleep(0.02)
            return data

        monkeypatch.setattr(cuda_graph, "record_update", lambda *x: time.sleep(0.5) or update(*x))
        if drawing == "actors":
            setup.source.resume()
        else:
            setup.prefetcher._prepare = prepare
            setup.prefetcher.exchange(first_batch(setup))
        updater.update(batch, 1)
        setup.source.actors.check()
        setup.prefetcher.exchange(None)


@marked(ON_GPU)
@pytest.mark.parametrize(
    ("changes", "on_gpu"),
    [
        ({}, False),
        (AGENTS["ppo"], False),
        (AGENTS["cnn"], True),
        ({"actors": {"devices": "spare"}}, True),
        ({"model": {"hidden": [512, 512]}, "replay": {"batch_size": 64}}, False),
        ({"model": {"hidden": [512, 512]}, "replay": {"batch_size": 512, "warmup": 512}}, True),
        ({"agent": {"kind": "r2d2", "lstm_width": 128, "length": 4, "burn_in": 0}}, False),
        ({"agent": {"kind": "r2d2", "lstm_width": 128, "length": 80}}, True),
        ({"model": {"hidden": [512, 512]}, "agent": {"kind": "ppo", "minibatches": 1}}, True),
    ],
)
def test_an_automatic_device_is_the_gpu_only_for_large_updates(changes, on_gpu):
    with hucc.setup_training(tiny(device="auto").with_changes(changes)) as setup:
        assert devices.is_gpu(setup.device) == on_gpu
        assert devices.device_of(setup.model) == setup.device


@marked(ON_GPU)
@pytest.mark.parametrize(
    ("changes", "first", "second", "moves"),
    [
        ({}, "cuda", "auto", False),
        ({}, "cuda", "cpu", True),
        (AGENTS["cnn"], "cpu", "auto", True),
        (AGENTS["cnn"] | {"deterministic": True}, "cpu", "auto", False),
    ],
)
def test_a_run_that_resumes_keeps_its_device_or_says_so(tmp_path, changes, first, second, moves):
    config = tiny(eval={"episodes": 1, "max_episode_steps": 2}, **changes)
    hucc.train(config.with_changes({"device": first, "max_steps": 16}), tmp_path)
    hucc.train(config.with_changes({"device": second, "max_steps": 32}), tmp_path)
    log = (tmp_path / "train.log").read_text()
    before, after = re.findall(r"learner +device (\w+)", log)
    assert (before != after) == moves
    assert (f"learnt on {before} so far, and continues on {after}" in log) == moves


@marked(ON_GPU)
@pytest.mark.parametrize("share", [1, 0.5])
def test_a_run_on_a_dataset_resumes_on_the_gpu(tmp_path, share):
    replay = {"dataset": str(cartpole_dataset(tmp_path)), "dataset_share": share, "warmup": 32}
    config = tiny(device="cuda", replay=replay, eval={"episodes": 1, "max_episode_steps": 2})
    for steps in (5, 10) if share == 1 else (200, 400):
        assert (
            hucc.train(config.with_changes({"max_steps": steps}), tmp_path / "run")["step"] >= steps
        )
    assert read_metrics(tmp_path / "run")[-1]["train/updates"] >= 4


def interrupted(config, folder):
    with hucc.setup_training(config) as setup:
        update, left = setup.learner.update, iter(range(2, -100, -1))

        def counted(*arguments):
            if next(left) == 0:
                signal.raise_signal(signal.SIGINT)
            return update(*arguments)

        setup.learner.update = counted
        with pytest.raises(KeyboardInterrupt):
            hucc.train(setup, folder)


@marked(ON_GPU)
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_acts_learns_and_resumes_on_the_gpu_and_then_on_the_cpu(tmp_path, agent, settings):
    last = GPU.device_count() - 1
    actors = {
        "devices": [f"cuda:{last}"],
        "threads": 2,
        "envs_per_thread": 4,
        "copies_per_device": 2,
    }
    actors["precision"] = "float16" if GPU is torch.cuda else "float32"
    # In items. A sequence takes several steps, and an update of TD3 or XQC several batches.
    per_batch = {"r2d2": 4, "team": 4, "td3": 12, "xqc": 8}.get(agent, 24)
    replay = {"warmup": 16, "batch_size": 8, "samples_per_insert": 8 / per_batch, "prefetch": 1}
    short = {"max_episode_steps": 5, "interval": 200, "episodes": 2}
    config = tiny(max_steps=400, replay=replay, eval=short, **settings)
    on_gpu = config.with_changes({"device": "cuda", "actors": actors})
    interrupted(on_gpu, tmp_path)
    hucc.train(on_gpu, tmp_path)
    log = (tmp_path / "train.log").read_text()
    assert "Resuming from step" in log
    assert f"learner   device {devices.GPU_TYPE}:0" in log
    assert f"torch on {devices.GPU_TYPE}:{last}" in log

    with contextlib.closing(config.env.build(2)) as envs:
        envs.step(hucc.load_policy(tmp_path, "cuda")(envs.reset(seed=0)))
    before = read_metrics(tmp_path)[-1]["train/updates"]
    hucc.train(config.with_changes({"max_steps": 800}), tmp_path)
    assert read_metrics(tmp_path)[-1]["train/updates"] > before > 3


@marked(ON_GPU)
def test_a_deterministic_run_on_the_gpu_repeats(tmp_path):
    for name in "ab":
        hucc.train(tiny(device="cuda", deterministic=True, max_steps=600), tmp_path / name)
    assert same_weights(tmp_path / "a", tmp_path / "b")


@marked(ON_REAL_GPU)
def test_the_gpu_learns_cartpole(tmp_path):
    config = hucc.compose("experiment=cartpole_apex", "device=cuda", "stop_at_return=475")
    assert hucc.train(config, tmp_path)["eval/return"] >= 475


@marked(ON_REAL_GPU)
@needs_hardware(torch.cuda.device_count() >= 2, "two GPUs")
def test_a_run_on_the_second_gpu_leaves_the_first_alone(tmp_path):
    code = """
import sys, torch, hucc
hucc.train(hucc.compose("device=cuda:1", "actors.devices=[cuda:1]", "max_steps=3000"), sys.argv[1])
sys.exit(torch._C._cuda_hasPrimaryContext(0))
"""
    run(sys.executable, "-c", code, tmp_path, preload=None)


@pytest.fixture(autouse=True)
def _restoring_torchs_settings():
    """A deterministic run on a GPU makes torch refuse some operations for the whole process."""
    yield
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
