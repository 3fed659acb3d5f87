"""`hucc eval`, and how long an episode may last there, in a dataset and in a video."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from helpers import tiny, toy_env

import hucc
from hucc.cli import main
from hucc.evaluation import video
from hucc.evaluation.policy import Policy


class Paying(gymnasium.Env):
    """Pays `pay` for every step, or if that is None, 1 for each change of action. It never ends."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, width=1, render_mode=None):
        self.pay, self.last, self.render_mode = pay, None, render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, (width,))
        self.seen = np.ones(width, np.float32)

    def reset(self, *, seed=None, options=None):
        self.last = None
        return self.seen, {}

    def step(self, action):
        changed, self.last = float(action != self.last), int(action)
        return self.seen, changed if self.pay is None else self.pay, False, False, {}

    def render(self):
        return np.zeros((2, 200, 3), np.uint8)


gymnasium.register("Paying-v0", Paying)
PAYING = {"kind": "gym", "id": "Paying-v0", "max_episode_steps": 20}


@pytest.fixture(scope="module")
def paying(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paying")
    hucc.train(tiny(env=PAYING, max_steps=300), folder)
    return folder


@pytest.fixture
def scores(capsys):
    def evaluate(*arguments):
        capsys.readouterr()
        main(["eval", *map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return evaluate


def test_overrides_change_the_env_but_not_the_run(paying, scores):
    changed = scores(paying, "env.args.pay=2", "--episodes", 3, "env.max_episode_steps=7")
    assert (changed["eval/return"], changed["episodes"]) == (14, 3)
    assert scores(paying)["eval/return"] == 20


@pytest.mark.parametrize(
    ("override", "fault"),
    [
        ("env.args.pya=2", "unexpected keyword argument 'pya'"),
        ("env.args.width=2", "change its spaces"),
        ("eval.episods=2", "episodes"),
        ("optim.lr=1", "optim.lr: only training uses this key"),
        ("max_steps=5", "max_steps: only training uses this key"),
        ("actors.threads=2", "actors.threads: only training uses this key"),
        ("env=cartpole", "env: a trained run cannot take another option"),
        ("100", "key=value"),
    ],
)
def test_a_bad_override_is_named(paying, override, fault, capsys):
    with pytest.raises(SystemExit) as raised:
        main(["eval", str(paying), override])
    assert fault in f"{raised.value.code}{capsys.readouterr().err}"


def test_exploring_follows_the_schedule_at_the_checkpoints_step(tmp_path, scores):
    """A fixed action scores 1, and a coin 1 + 19 / 2. Epsilon would reach 0 only much later."""
    agent = {"kind": "dqn", "epsilon": {"kind": "linear", "values": [1, 0], "at": [0, 1e9]}}
    hucc.train(tiny(env=PAYING | {"args": {"pay": None}}, agent=agent, max_steps=300), tmp_path)
    assert scores(tmp_path)["eval/return"] == 1
    explored = scores(tmp_path, "--explore", "--episodes", 200)
    assert explored["eval/return"] == pytest.approx(10.5, abs=0.6)
    assert scores(tmp_path, "--explore", "--episodes", 200) == explored


def test_exploring_is_refused_where_partners_would_take_it_for_greedy(tmp_path):
    env = {"kind": "hanabi", "colors": 2, "hand_size": 2, "sad": True}
    hucc.train(tiny(env=env, agent={"kind": "r2d2"}, max_steps=16), tmp_path)
    with pytest.raises(SystemExit, match="Use hucc collect --explore"):
        main(["eval", str(tmp_path), "--explore"])


def test_a_best_checkpoint_plays_fresh_episodes_under_any_name(tmp_path, scores):
    """The returns of this env depend on the seed alone."""
    keep = {"keep_best": True, "keep_evaluated": True}
    config = tiny(env=toy_env("Counting"), max_steps=300, checkpoint=keep, eval={"episodes": 50})
    chosen_by = hucc.train(config, tmp_path)["eval/return"]
    best, (evaluated,) = tmp_path / "checkpoints/best.npz", tmp_path.glob("checkpoints/eval-*")
    assert scores(best)["eval/return"] != chosen_by
    assert scores(shutil.copy(best, tmp_path / "winner.npz")) == scores(best)
    for arguments in ([tmp_path], [evaluated], [best, "--seed", 0]):
        assert scores(*arguments)["eval/return"] == chosen_by


@pytest.mark.parametrize(
    ("limit", "cap", "length", "cut_share"),
    [
        pytest.param(10_001, 10_000, 10_001, None, marks=pytest.mark.slow),
        ("null", 30, 30, 1),
        (20, 5, 5, 1),
        (20, 20, 20, None),
    ],
)
def test_only_a_lowered_cap_cuts_an_episode_short_of_the_envs_limit(
    paying, scores, monkeypatch, limit, cap, length, cut_share
):
    overrides = f"env.max_episode_steps={limit}", f"eval.max_episode_steps={cap}"
    found = scores(paying, *overrides, "--episodes", 1)
    assert (found["eval/return"], found.get("eval/cut_share")) == (length, cut_share)

    policy = hucc.load_policy(paying).clone(*overrides)
    dataset = hucc.collect(policy, 1)
    assert dataset["episode.length"].tolist() == [length]
    assert dataset["episode.cut"].tolist() == [bool(cut_share)]

    monkeypatch.setattr(video, "_captioned", lambda _, caption: caption)
    config, _, agent, model, wrapping = policy._trained
    captions = video.record_episode(Policy(agent, model), config, wrapping)
    assert captions[-1].startswith(f"step {length} ")


def test_the_share_of_cut_episodes_is_logged_where_the_env_has_no_limit(tmp_path):
    """Episodes last 1 to 7 steps, equally often, so a cap of 5 cuts two in seven."""
    settings = {"episodes": 700, "envs": 100, "max_episode_steps": 5}
    result = hucc.train(tiny(env=toy_env("Counting"), max_steps=300, eval=settings), tmp_path)
    assert result["eval/cut_share"] == pytest.approx(2 / 7, abs=0.05)
