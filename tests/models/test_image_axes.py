"""Which axis of an image holds its channels."""

import pytest
import torch
from gymnasium.spaces import Box
from helpers import tiny
from unusual_envs import env_of

import hucc
from hucc.core.array_files import read_state, write_state
from hucc.core.spaces import Layout
from hucc.models.images import find_images
from hucc_launch.folders.checkpoints import checkpoint_files
from hucc_launch.folders.run_folder import RunFolder


@pytest.mark.parametrize(
    ("shape", "axis", "planes"),
    [
        ((10, 10, 7), "auto", (7, 10, 10)),  # MinAtar
        ((4, 84, 84), "auto", (4, 84, 84)),
        ((210, 160, 3), "auto", (3, 210, 160)),
        ((4, 96, 96, 3), "auto", (12, 96, 96)),
        ((8, 8, 111), "auto", (111, 8, 8)),  # chess
        ((17, 3, 3), "auto", (17, 3, 3)),
        ((6, 7, 2), "auto", (2, 6, 7)),  # Connect Four
        ((2, 6, 7), "auto", (2, 6, 7)),
        ((4, 4, 12), "first", (4, 4, 12)),
        ((2, 6, 7), "last", (7, 2, 6)),
    ],
)
def test_the_planes_of_an_image(shape, axis, planes):
    (image,) = find_images(Layout(Box(0, 1, shape)), axis).values()
    pixels = torch.rand(2, *shape)
    assert image.planes(pixels).shape == (2, *planes)
    first_plane = pixels[1].reshape(-1, *shape[-3:])[0]
    first_plane = first_plane[..., 0] if image.is_channels_last else first_plane[0]
    assert image.planes(pixels)[1, 0].equal(first_plane)


def channels(run):
    return next(p for p in hucc.load_policy(run).model.parameters() if p.dim() == 4).shape[1]


def test_a_checkpoint_from_before_the_key_keeps_its_axes(tmp_path):
    model = {"kind": "cnn", "convolutions": [[2, 3, 1]], "hidden": []}
    config = tiny(env=env_of("Shapes", args={"shape": [6, 6, 5]}), model=model, max_steps=16)
    hucc.train(config, tmp_path / "new")
    assert channels(tmp_path / "new") == 5
    assert "Cnn(6x6, channels 5 last >" in (tmp_path / "new" / "train.log").read_text()

    hucc.train(config.with_changes({"model": {"channel_axis": "first"}}), old := tmp_path / "old")
    (path,) = checkpoint_files(old)
    del (state := read_state(path))["config"]["model"]["channel_axis"]
    write_state(path, state)
    RunFolder(old).write_config(state["config"])
    assert channels(old) == 6
    hucc.train(config.with_changes({"init_from": str(old)}), tmp_path / "later")
    for budget in (32, 48):
        hucc.train(config.with_changes({"max_steps": budget}), old)
    assert channels(old) == channels(tmp_path / "later") == 6
