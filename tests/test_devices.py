"""The learner's precision and compiler, and the copies to and from its device."""

import numpy as np
import pytest
import torch
from helpers import fill, same_weights, tiny, unbounded

import hucc
from hucc.copies import Download, SideStream, upload
from hucc.replay.batch import Batch
from hucc_launch.metrics import read_metrics

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
PIXELS = {"kind": "atari", "threads": 1, "args": {"img_height": 36, "img_width": 36}}
SEARCH = {"kind": "efficientzero", "simulations": 2, "block": 5, "random_steps": 100}
AGENTS = {
    "apex": {},
    "cnn": {"env": PIXELS, "model": {"kind": "cnn", "hidden": [8]}},
    "r2d2": {"agent": {"kind": "r2d2"}},
    "sac": {"env": {"kind": "pendulum"}, "agent": {"kind": "sac"}},
    "rebel": {
        "env": {"kind": "kuhn_poker"},
        "agent": {"kind": "rebel", "iterations": 4, "depth": 1, "policy_network": True},
    },
    "efficientzero": {"agent": SEARCH},
    "resnet": {"env": PIXELS, "model": {"kind": "resnet", "channels": 4}, "agent": SEARCH},
}


def updated(agent, **changes):
    """The metrics of a first update, and the gradients that it left."""
    small = {"replay": {"warmup": 10**4}, "actors": {"envs_per_thread": 2}, "eval": {"envs": 1}}
    config = (
        unbounded(deterministic=True, **AGENTS[agent]).with_changes(small).with_changes(changes)
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 40)
        batch = Batch.of(setup.replay.sample(32))
        torch.manual_seed(0)
        update = setup.learn(setup.feed.ready(batch))
        gradients = [p.grad.flatten() for p in setup.model.parameters() if p.grad is not None]
    return update.metrics["loss"].detach().mean(), torch.cat(gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("agent", AGENTS)
def test_bfloat16_rounds_an_update_but_keeps_its_direction(agent, device):
    exact_loss, exact = updated(agent, device=device)
    loss, rounded = updated(agent, device=device, learner={"precision": "bfloat16"})
    assert loss.dtype == rounded.dtype == torch.float32
    assert loss.item() == pytest.approx(exact_loss.item(), rel=0.05)
    assert not torch.equal(rounded, exact)
    assert torch.cosine_similarity(rounded, exact, 0) > 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_update_equals_a_plain_one(device):
    graphs = []
    torch._dynamo.register_backend(
        lambda graph, _: graphs.append(graph) or graph, f"noting_{device}"
    )
    for agent in ("sac", "r2d2", "efficientzero"):
        graphs.clear()
        found = updated(agent, device=device, learner={"torch_compile": f"noting_{device}"})
        assert graphs
        torch.testing.assert_close(found, updated(agent, device=device), atol=1e-4, rtol=1e-3)
    with pytest.raises(hucc.ConfigError, match=r"learner.torch_compile: .* Did you mean inductor"):
        hucc.setup_training(tiny(learner={"torch_compile": "inducter"}))


@pytest.mark.parametrize("device", DEVICES)
def test_a_copy_on_a_side_stream_comes_back_whole(device):
    stream, values = SideStream(torch.device(device)), np.arange(1 << 20, dtype=np.float32)
    with stream.entered():
        doubled = 2 * upload({"x": values}, torch.device(device))["x"]
    stream.hand_over(doubled)
    np.testing.assert_array_equal(Download({"x": doubled + 1}).result()["x"], 2 * values + 1)


def test_late_priorities_still_go_to_their_own_items():
    with hucc.setup_training(tiny()) as setup:
        setup.feed._defers = True  # as on a GPU
        assert setup.feed.fetch_priorities(np.array([1]), torch.tensor([0.5])) is None
        ids, priorities = setup.feed.fetch_priorities(np.array([2]), torch.tensor([9.0]))
    assert (ids.tolist(), priorities.tolist()) == ([1], [0.5])


@needs_cuda
@pytest.mark.parametrize("agent", AGENTS)
def test_a_cuda_learner_with_cuda_actors_resumes_on_the_cpu(tmp_path, agent):
    actors = {"devices": ["cuda:0"], "threads": 2, "copies_per_device": 2, "precision": "float16"}
    config = tiny(eval={"max_episode_steps": 20}, **AGENTS[agent])
    hucc.train(config.with_changes({"device": "cuda", "actors": actors}), tmp_path)
    assert "torch on cuda:0 in float16" in (tmp_path / "train.log").read_text()
    before = read_metrics(tmp_path)[-1]["train/updates"]
    hucc.train(config.with_changes({"max_steps": 3000}), tmp_path)
    assert read_metrics(tmp_path)[-1]["train/updates"] > before > 0


@needs_cuda
def test_cuda_learns_cartpole_and_repeats_a_deterministic_run(tmp_path):
    config = hucc.compose("experiment=cartpole_apex", "device=cuda", "stop_at_return=475")
    assert hucc.train(config, tmp_path / "free")["eval/return"] >= 475
    for name in "ab":
        hucc.train(tiny(device="cuda", deterministic=True), tmp_path / name)
    assert same_weights(tmp_path / "a", tmp_path / "b")
