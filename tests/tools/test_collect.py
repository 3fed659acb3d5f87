import json

import numpy as np
import pytest
import torch
from helpers import tiny, toy_env
from PIL import Image
from toys import Counting

import hucc
from hucc.cli import main
from hucc.evaluation.scoring import play_episodes
from hucc.replay.dataset import action_matrix

TEAM = {"kind": "hanabi", "colors": 2, "hand_size": 2, "hints": 3, "bomb": 1}


def trained(folder, *overrides, **changes):
    hucc.train(tiny(max_steps=300, **changes), folder, labels=overrides)
    return folder


@pytest.fixture(scope="module")
def teams(tmp_path_factory):
    sweep = tmp_path_factory.mktemp("équipes $1$")
    for seed in range(3):
        trained(
            sweep / f"run{seed}",
            f"seed={seed}",
            seed=seed,
            env=TEAM | {"sad": seed == 1},
            agent={"kind": "r2d2"},
        )
    return sweep


@pytest.mark.parametrize(
    "env", [toy_env("Counting"), toy_env("CountingVector", mode="NextStep") | {"vectorized": True}]
)
@pytest.mark.parametrize("episodes", [1, 101])
def test_exactly_so_many_whole_episodes_that_a_replay_loads(tmp_path, env, episodes):
    run = trained(tmp_path / "run", env=env, actors={"threads": 3, "envs_per_thread": 4})
    hucc.collect(run, episodes, path := tmp_path / "d.npz")
    data = np.load(path)
    tags = data["obs"][data["episode.start"], 0].astype(int)
    lengths = Counting.length_of(tags)
    assert (len(tags), data["format"]) == (episodes, 2)
    assert data["obs"].tolist() == [
        [tag, t] for tag, n in zip(tags, lengths, strict=True) for t in range(n)
    ]
    np.testing.assert_array_equal(data["episode.final.obs"], np.c_[tags, lengths])
    np.testing.assert_array_equal(data["episode.return"], lengths * (lengths + 1) / 2)
    np.testing.assert_array_equal(data["episode.terminated"], tags % 2 == 1)
    np.testing.assert_array_equal(data["action"], hucc.load_policy(run)(data["obs"]))

    steps = hucc.PrioritizedReplay.from_dataset(path)
    assert len(steps) == lengths.sum()
    drawn = steps.sample(64).data
    np.testing.assert_array_equal(drawn["next.obs"], drawn["obs"] + [0, 1])
    tag, t = drawn["next.obs"].T
    np.testing.assert_array_equal(
        drawn["truncated"], (t == Counting.length_of(tag)) & (tag % 2 == 0)
    )
    whole = hucc.PrioritizedReplay.from_dataset(path, episodes=True, alpha=0)
    assert len(whole) == episodes
    drawn = whole.sample(8).data
    np.testing.assert_array_equal(drawn["obs"][:, :, 1].max(1), drawn["length"])


def test_short_episodes_are_not_favoured(tmp_path):
    """With an env for each episode, the first 400 to end would all be short."""
    run = trained(tmp_path, env=toy_env("Counting"))
    policy = hucc.load_policy(run).clone("actors.envs_per_thread=400")
    assert hucc.collect(policy, 400)["episode.length"].mean() == pytest.approx(4, abs=0.3)


def test_continuous_actions_exploration_and_endless_episodes(tmp_path):
    run = trained(tmp_path, env={"kind": "pendulum", "wrappers": ["time"]}, agent={"kind": "sac"})
    policy = hucc.load_policy(run).clone(
        "eval.max_episode_steps=30", "env.max_episode_steps=2e9", "actors.envs_per_thread=2"
    )
    greedy, again, exploring = (
        hucc.collect(policy, 5, explore=flag) for flag in (False, False, True)
    )
    assert greedy["episode.length"].tolist() == [30] * 5
    assert greedy["obs"].shape == (150, 3)  # the env's own, without the time
    np.testing.assert_array_equal(greedy["action"], again["action"])
    assert np.diff(exploring["action"][:30, 0]).std() > 3 * np.diff(greedy["action"][:30, 0]).std()


def test_a_clone_has_its_own_weights_and_settings_and_plays_alike(teams):
    policy = hucc.load_policy(teams / "run0")
    clone = policy.clone("agent.vdn=false", device="cpu")
    assert (policy.config.agent.vdn, clone.config.agent.vdn) == (True, False)
    together, apart = hucc.collect(policy, 20), hucc.collect(clone, 20)
    assert together["obs.observation"].shape[1] == together["action"].shape[1] == 2
    np.testing.assert_array_equal(together["action"], apart["action"])
    assert hucc.collect(policy.clone("env.max_moves=1"), 5)["episode.length"].tolist() == [1] * 5
    torch.nn.init.zeros_(clone.model["q"].head.weight)
    assert policy.model["q"].head.weight.any()
    for override, message in [("agent.lstm_width=9", "there and .* here"), ("agent.vdm=1", "vdn")]:
        with pytest.raises(hucc.ConfigError, match=message):
            policy.clone(override)
    with pytest.raises(hucc.ConfigError, match="change its spaces"):
        hucc.collect(policy.clone("env.colors=3"), 1)


def test_the_action_matrix_by_hand():
    actions = np.array([[0, 2], [2, 1], [0, 2], [2, 0], [1, 2], [2, 1]])  # 2 waits
    matrix = action_matrix({"action": actions, "episode.start": np.array([0, 4])}, 3, waiting=2)
    assert matrix[:2, :2].tolist() == [[0.5, 0.5], [0.5, 0.5]]
    matrix = action_matrix(
        {"action": np.array([0, 1, 1, 0]), "episode.start": np.array([0, 3])}, 2, None
    )
    assert matrix.tolist() == [[0, 1], [0, 1]]


def test_the_collect_command(teams, tmp_path, capsys):
    out, plot = tmp_path / "new" / "d.npz", tmp_path / "moves.png"
    main(
        [
            "collect",
            str(teams / "run1"),
            "--episodes",
            "1e2",
            "seed=3",
            "--out",
            str(out),
            "--action-matrix",
            str(plot),
        ]
    )
    with pytest.raises(hucc.HuccError, match="cannot be written"):
        hucc.collect(teams / "run1", 1e12, tmp_path)
    assert "100 episodes" in capsys.readouterr().out
    assert json.loads(np.load(out)["about"].item())["config"]["seed"] == 3
    assert Image.open(plot).width > 400


def test_crossplay_seats_each_pair(teams, capsys):
    main(["crossplay", str(teams), "--episodes", "50", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert [run["name"] for run in result["runs"]] == ["seed=0", "seed=1", "seed=2"]
    returns = np.array(result["returns"])
    assert result["cross_play"] == pytest.approx((returns.sum() - returns.trace()) / 6)
    assert Image.open(result["plot"]).width > 400

    class Seated:
        def __init__(self, *names):
            self.policies = [hucc.load_policy(teams / name) for name in names]

        def reset(self):
            pass

        def __call__(self, observations):
            return np.stack(
                [policy(observations)[:, seat] for seat, policy in enumerate(self.policies)], 1
            )

    config = tiny(env=TEAM | {"sad": True}, eval={"episodes": 50})
    for row, column in np.ndindex(3, 3):
        score = play_episodes(Seated(f"run{row}", f"run{column}"), config.env.build(50), config)
        assert score["eval/return"] == returns[row, column]
    assert (returns != returns.T).any()


def test_crossplay_refuses_runs_that_cannot_meet(tmp_path, capsys):
    trained(tmp_path / "alone" / "a")
    for name, hints in (("a", 3), ("b", 4)):
        trained(tmp_path / "games" / name, env=TEAM | {"hints": hints}, agent={"kind": "r2d2"})
    for folder, message in (
        ("alone", "not trained in a team's env"),
        ("games", "env.hints differ"),
    ):
        with pytest.raises(SystemExit) as raised:
            main(["crossplay", str(tmp_path / folder)])
        assert message in f"{raised.value.code}{capsys.readouterr().err}"
