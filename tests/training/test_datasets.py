"""Learning from a dataset, alone or beside a replay."""

import json
import logging
import re

import gymnasium
import numpy as np
import pytest
import torch
from helpers import tiny, toy_env
from offline_toys import cartpole_dataset

import hucc
from hucc.checkpoints.store import read_checkpoint
from hucc.cli import main
from hucc.hydra_ext.sweep_rules import RunRules
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.metrics import iter_metrics

COUNTING, PENDULUM = toy_env("Counting"), {"kind": "pendulum", "max_episode_steps": 20}
SMALL = {"model": {"hidden": [16]}, "eval": {"interval": None, "episodes": 1}}


def policy_of(folder, **changes):
    """An agent that has hardly learnt."""
    hucc.train(tiny(max_steps=16, replay={"warmup": 1}, **SMALL | changes), folder)
    return hucc.load_policy(folder)


def collected(folder, episodes=40, **changes):
    hucc.collect(policy_of(folder, **changes), episodes, folder / "data.npz", explore=True)
    return folder / "data.npz"


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """It was collected under wrappers, which leave no trace in it."""
    env = COUNTING | {"wrappers": ["time", "normalize", "frame_stack"]}
    return collected(tmp_path_factory.mktemp("counting"), 300, env=env)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return collected(tmp_path_factory.mktemp("pendulum"), env=PENDULUM, agent={"kind": "sac"})


def config_for(dataset, env=COUNTING, replay=(), **changes):
    return tiny(env=env, replay={"dataset": str(dataset), **dict(replay)}, **SMALL | changes)


def all_items(dataset, steps, **changes):
    """A uniform batch has one item from each stratum, so one as large as the dataset has all."""
    replay = {"batch_size": steps, "alpha": 0}
    with hucc.setup_training(config_for(dataset, replay=replay, **changes)) as setup:
        return setup.source.next_batch().data


def episodes_of(path):
    data = dict(np.load(path))
    for i, (start, length) in enumerate(
        zip(data["episode.start"], data["episode.length"], strict=True)
    ):
        rows = slice(start, start + length)
        seen = np.concatenate([data["obs"][rows], data["episode.final.obs"][i : i + 1]])
        yield seen, data["action"][rows], data["reward"][rows], data["episode.terminated"][i]


def edited(source, target, without=(), **arrays):
    data = {name: rows for name, rows in np.load(source).items() if name not in without}
    np.savez(target, **data | arrays)
    return target


def sorted_rows(*columns):
    rows = np.column_stack([np.reshape(each, (len(each), -1)) for each in columns])
    return rows[np.lexsort(rows.round(3).T)]


@pytest.mark.parametrize(
    ("n", "wrappers"),
    [
        (1, []),
        (3, []),
        (3, [{"kind": "frame_stack", "depth": 3}, "normalize"]),
        (2, ["normalize", "frame_stack"]),
    ],
)
def test_items_equal_a_plain_reference(counting, n, wrappers):
    episodes = list(episodes_of(counting))
    for wrapper in wrappers:
        if wrapper == "normalize":
            acted_on = np.concatenate([seen[:-1] for seen, *_ in episodes]).astype(float)
            episodes = [((s - acted_on.mean(0)) / acted_on.std(0), *rest) for s, *rest in episodes]
        else:
            back = np.arange(-3 if wrapper == "frame_stack" else -2, 1)
            episodes = [(s[(np.arange(len(s))[:, None] + back).clip(0)], *r) for s, *r in episodes]
    expected = []
    for seen, actions, rewards, terminated in episodes:
        for t in range(len(rewards)):
            k = min(n, len(rewards) - t)
            has_ended = terminated and t + k == len(rewards)
            reward = sum(0.9**i * rewards[t + i] for i in range(k))
            later, discount = (seen[t], 0) if has_ended else (seen[t + k], 0.9**k)
            expected.append((seen[t], later, actions[t], reward, discount))
    assert {terminated for *_, terminated in episodes} == {False, True}

    env, agent = COUNTING | {"wrappers": wrappers}, {"n_step": n, "gamma": 0.9}
    data = all_items(counting, len(expected), env=env, agent=agent)
    found = sorted_rows(*data["obs"], data["action"], data["reward"], data["discount"])
    np.testing.assert_allclose(found, sorted_rows(*zip(*expected, strict=True)), 1e-5, 1e-5)


def test_sequences_cover_each_episode(counting):
    agent = {"kind": "offline_toys:SequencesConfig"}
    lengths = np.load(counting)["episode.length"]
    data = all_items(counting, int((-(-lengths // 4)).sum()), agent=agent)
    assert data["steps"].clip(max=4).sum() == lengths.sum()
    np.testing.assert_array_equal(data["reward"][:, 0], data["obs"][0, :, 1] + 1)


@pytest.mark.parametrize(
    ("space", "agent", "wrappers"),
    [
        ("nested", {"kind": "dqn", "epsilon": 1}, []),
        ("box", {"kind": "sac"}, [{"kind": "rescale_action", "low": 0, "high": 4}]),
        ("integers", {"kind": "td3"}, []),
    ],
)
def test_a_file_has_the_envs_actions_and_a_batch_the_agents(tmp_path, space, agent, wrappers):
    env = {"kind": "gym", "id": "offline_toys:Echo-v0", "args": {"space": space}}
    settings = {"env": env | {"wrappers": wrappers}, "agent": agent}
    data = np.load(path := collected(tmp_path, 10, **settings))
    taken = np.column_stack([data[name] for name in data if name.startswith("action")])
    np.testing.assert_array_equal(taken, data["episode.final.obs"])  # it shows what it was given
    assert len(np.unique(taken, axis=0)) > 2

    with hucc.setup_training(config_for(path, **settings)) as setup:
        batch = setup.source.next_batch().data
        for action, shown in zip(batch["action"][:8], batch["obs"][1], strict=False):
            setup.eval_envs.reset(0)
            echo = setup.eval_envs.step(action[None]).final_observation[0]
            np.testing.assert_allclose(echo, shown, atol=1e-5)


def test_the_learner_gets_the_rewards_of_gymnasiums_wrappers(tmp_path):
    env = COUNTING | {"wrappers": [{"kind": "ClipReward", "max_reward": 2}]}
    data = np.load(path := collected(tmp_path, env=env))
    np.testing.assert_array_equal(data["reward"], data["obs"][:, 1] + 1)
    items = all_items(path, len(data["reward"]), env=env, agent={"n_step": 1})
    np.testing.assert_array_equal(items["reward"], (items["obs"][0, :, 1] + 1).clip(max=2))
    for wrappers, message in [
        ([], "has the wrapper ClipReward where env.wrappers has no wrapper"),
        ([{"kind": "ClipReward", "max_reward": 3}], "ClipReward with max_reward=2, and .*=3"),
    ]:
        with pytest.raises(hucc.ConfigError, match=message):
            hucc.setup_training(config_for(path, env=COUNTING | {"wrappers": wrappers}))


def count_single_updates(setup):
    """Returns a list that grows with each update outside a burst."""
    made, feedback = [], setup.source.feedback
    setup.source.feedback = lambda *given: made.append(feedback(*given))
    return made


@pytest.mark.parametrize("kind", ["dqn", "td3"])
def test_a_step_is_an_update_and_no_env_is_stepped(counting, pendulum, tmp_path, caplog, kind):
    dataset, env = (counting, COUNTING) if kind == "dqn" else (pendulum, PENDULUM)
    settings = {"eval": {"interval": 100, "episodes": 1}, "log": {"interval": 70}}
    config = config_for(dataset, env, agent={"kind": kind}, max_steps=250, **settings)
    with caplog.at_level(logging.INFO), hucc.setup_training(config) as setup:
        assert not setup.envs
        singly = count_single_updates(setup)
        assert hucc.train(setup, tmp_path)["step"] == 250
    assert len(singly) < 10  # bursts have made the others
    rows = list(iter_metrics(tmp_path))
    assert [row["step"] for row in rows] == [70, 100, 140, 200, 210, 250]
    assert all(row["train/updates"] == row["step"] for row in rows)
    assert [row["step"] for row in rows if "eval/return" in row] == [100, 200, 250]
    assert "Done at 250 updates" in caplog.text
    assert not list(tmp_path.glob("replay/*"))


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_a_mixed_batch_has_its_share_and_a_step_as_many_updates(counting, tmp_path, share):
    marked = edited(counting, tmp_path / "d.npz", reward=-np.load(counting)["reward"])
    env, replay = (
        COUNTING | {"wrappers": ["normalize"]},
        {"dataset_share": share}
        | ({"samples_per_insert": 8} if share < 0.5 else {"updates_per_step": 8 / 32}),
    )
    agent = {"learner": "offline_toys:Watching", "n_step": 1}
    config = config_for(marked, env, replay, agent=agent, max_steps=1000, deterministic=True)
    with hucc.setup_training(config) as setup:
        before, singly = setup.wrapping.snapshot(), count_single_updates(setup)
        hucc.train(setup, tmp_path / "run")
        np.testing.assert_equal(setup.wrapping.shared, before)
        assert len(singly) < 100
        for replay in (setup.source.replay, setup.source.items.replay):
            assert len(set(replay.save_index()["masses"])) > 10  # each has got its priorities
    rows = [row for row in iter_metrics(tmp_path / "run") if "train/negative" in row]
    assert {row["train/negative"] for row in rows} == {share}
    assert max(row["train/mismatch"] for row in rows) < 1e-3
    assert rows[-1]["train/updates"] == pytest.approx((1000 - 200) * 8 / 32, abs=5)


def test_each_step_of_delayed_critics_gets_the_datasets_share(pendulum, tmp_path):
    marked = edited(pendulum, tmp_path / "d.npz", reward=np.ones(800))  # the env's are negative
    replay, agent = {"dataset_share": 0.25}, {"kind": "td3", "policy_delay": 3}
    config = config_for(marked, PENDULUM, replay, agent=agent, deterministic=True)
    with hucc.setup_training(config) as setup:
        while not (batch := setup.source.next_batch()):
            pass
        data = {name: torch.as_tensor(rows) for name, rows in batch.data.items()}
        steps = setup.learner.critic_batches(data, torch.as_tensor(batch.weights))
        ages = setup.source.ages(batch.ids)
    assert [(len(each["reward"]), (each["reward"] > 0).sum()) for each, _ in steps] == [(32, 8)] * 3
    assert ages[:24].min() > ages[24:].max() > 0


@pytest.mark.parametrize(("vdn", "rows"), [(True, 16), (False, 32)])
def test_a_teams_batch_is_as_large_as_it_is_online(tmp_path, vdn, rows):
    settings = {"env": {"kind": "tiny_hanabi"}, "agent": {"kind": "r2d2"}}
    path = collected(tmp_path, **settings)
    agent = hucc.compose("agent=r2d2").agent.to_dict() | {"stored_state": False, "vdn": vdn}
    settings["agent"] = agent | {"kind": "hucc.agents.r2d2.config:R2d2Config"}
    with hucc.setup_training(config_for(path, **settings)) as setup:
        assert len(setup.source.next_batch().ids) == rows
        assert len(setup.source.items.replay) == 40 * rows // 16


class Interrupt(hucc.Callback):
    def on_evaluation(self, run, scores):
        if run.step < 200:
            run.stop()


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_resume_is_exact_and_knows_its_dataset(pendulum, tmp_path, share):
    def config(path):
        env, evaluation = PENDULUM | {"wrappers": ["normalize"]}, {"interval": 110, "episodes": 1}
        replay = {"dataset_share": share, "warmup": 32, "samples_per_insert": 16}
        optim = {"lr_schedule": {"values": [1, 0.1]}}
        settings = {"max_steps": 300, "deterministic": True, "eval": evaluation, "optim": optim}
        return config_for(path, env, replay, agent={"kind": "sac"}, **settings)

    path = edited(pendulum, tmp_path / "d.npz")
    hucc.train(config(path), tmp_path / "whole")
    assert hucc.train(config(path), tmp_path / "parts", callbacks=[Interrupt()])["step"] < 200
    edited(pendulum, path, reward=np.load(pendulum)["reward"] + 1)
    with pytest.raises(hucc.ConfigError, match=r"replay\.dataset: .* is not what the run learnt"):
        hucc.train(config(path), tmp_path / "parts")
    hucc.train(config(pendulum), tmp_path / "parts")  # the same contents, somewhere else
    whole, parts = (read_checkpoint(newest_checkpoint(tmp_path / n)) for n in ("whole", "parts"))
    torch.testing.assert_close(whole["model"], parts["model"], rtol=0, atol=0)


def test_schedules_follow_each_update_of_a_burst(pendulum, tmp_path):
    """Lines of the log cut the bursts at other places."""
    weights, optim = [], {"lr_schedule": {"values": [1, 0]}}
    for interval in (7, 1000):
        settings = {"optim": optim, "log": {"interval": interval}, "deterministic": True}
        config = config_for(pendulum, PENDULUM, agent={"kind": "sac"}, max_steps=100, **settings)
        hucc.train(config, tmp_path / str(interval))
        weights.append(hucc.load_policy(tmp_path / str(interval)).model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_learners_own_schedule_moves_within_a_burst(counting, tmp_path):
    agent = {"learner": "offline_toys:Fading"}
    config = config_for(counting, agent=agent, max_steps=100, log={"interval": 50})
    with hucc.setup_training(config) as setup:
        singly = count_single_updates(setup)
        bursts, note = [], setup.source.note_burst
        setup.source.note_burst = lambda updates: bursts.append(note(updates))
        hucc.train(setup, tmp_path)
    assert len(singly) + len(bursts) < 50
    means = [row["train/left"] for row in iter_metrics(tmp_path)]
    assert means == pytest.approx([np.mean(range(51, 101)), np.mean(range(1, 51))])


def test_a_warm_start_keeps_the_statistics_of_its_weights(counting, tmp_path):
    env = COUNTING | {"wrappers": ["normalize"]}
    _, mean, squares = (moments := policy_of(tmp_path, env=env)._trained.wrapping.shared[0]["obs"])
    data = np.load(counting)
    items = all_items(counting, len(data["obs"]), env=env, init_from=str(tmp_path))
    expected = ((data["obs"] - mean) / np.sqrt(squares / moments[0] + 1e-8)).clip(-10, 10)
    np.testing.assert_allclose(sorted_rows(items["obs"][0]), sorted_rows(expected), 1e-5, 1e-5)


def as_minari(path, name, env):
    import minari
    from minari.data_collector import EpisodeBuffer

    data, episodes = dict(np.load(path)), []
    layout = hucc.core.spaces.Layout(env.observation_space)
    for i, (start, length) in enumerate(
        zip(data["episode.start"], data["episode.length"], strict=True)
    ):
        rows, is_last = slice(start, start + length), np.arange(length) == length - 1
        seen = {
            n: np.r_[data[n][rows], data[f"episode.final.{n}"][i : i + 1]] for n in layout.fields
        }
        episodes.append(
            EpisodeBuffer(
                observations=layout.nest(seen),
                actions=data["action"][rows],
                rewards=list(data["reward"][rows].astype(float)),
                terminations=list(is_last & data["episode.terminated"][i]),
                truncations=list(is_last & ~data["episode.terminated"][i]),
            )
        )
    env.unwrapped.spec.entry_point = "toys:Any"  # Minari saves no class
    minari.create_dataset_from_buffers(name, episodes, env=env.unwrapped)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["Counting", "Matching"])
def test_a_minari_dataset_gives_the_batches_of_its_twin(tmp_path, monkeypatch, name):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env = toy_env(name) | {"wrappers": ["normalize", "frame_stack"] if name == "Counting" else []}
    path = collected(tmp_path, env=env)
    as_minari(path, "toys/twin-v0", gymnasium.make(f"toys:{name}-v0"))
    batches = []
    for dataset in (path, "minari:toys/twin-v0"):
        with hucc.setup_training(config_for(dataset, env)) as setup:
            batches.append([tuple(setup.source.next_batch()) for _ in range(5)])
    np.testing.assert_equal(*batches)
    with pytest.raises(hucc.ConfigError, match="no local dataset toys/other-v0"):
        hucc.setup_training(config_for("minari:toys/other-v0", env))


def test_files_that_numpy_has_saved_again_give_the_same_items(counting, tmp_path):
    data = dict(np.load(counting))
    needed = "format", "obs", "action", "reward", "episode.length", "episode.terminated"
    bare = {name: data[name] for name in (*needed, "episode.final.obs")}
    bare |= {"obs": np.asfortranarray(data["obs"], float), "action": data["action"].astype("i4")}
    np.savez_compressed(path := tmp_path / "my data é.npz", **bare)
    np.testing.assert_equal(all_items(path, 64), all_items(counting, 64))


def test_format_1_serves_where_its_wrappers_are_the_runs_first(counting, tmp_path):
    def released(*wrappers):
        data = np.load(counting)
        about = json.dumps({"config": {"env": COUNTING | {"wrappers": wrappers}}})
        seen = {name: data[name][:, 1:] for name in ("obs", "episode.final.obs")}
        without = [name for name in data if name.startswith("range.")]
        return edited(counting, tmp_path / "old.npz", without, format=1, about=about, **seen)

    select = {"kind": "select", "indices": [1]}
    env = COUNTING | {"wrappers": [select, "normalize", "frame_stack"]}
    np.testing.assert_equal(*(all_items(p, 64, env=env) for p in (released(select), counting)))
    with pytest.raises(hucc.ConfigError, match=r"wrapper select where env\.wrappers has no"):
        all_items(released(select), 64)
    with pytest.raises(hucc.ConfigError, match="format 1, so the wrapper normalize"):
        all_items(released(select, {"kind": "normalize", "clip": 10}), 64, env=env)


def nan_at_the_end(data):
    return {"reward": np.r_[data["reward"][:-1], np.nan]}


@pytest.mark.parametrize(
    ("edit", "settings", "message"),
    [
        (None, {"env": {"kind": "cartpole"}}, "has obs float32[2], and the env has obs float32[4]"),
        (None, {"env": toy_env("Matching")}, "is of toys:Counting-v0, and env.id is"),
        (lambda _: {"range.action": [0, 2]}, {}, "has action from 0 to 2, and the env from 0 to 1"),
        (lambda d: {"action": d["action"] + 1}, {}, "an action that the env lacks, in episode"),
        (lambda d: {"reward": d["reward"][1:]}, {}, "has reward of the shape"),
        (nan_at_the_end, {}, "a NaN or an infinity in reward, in episode 299"),
        (lambda _: {"format": 3}, {}, "Upgrade hucc"),
        (None, {"agent": {"kind": "ppo"}}, "agent=ppo cannot use one"),
        (None, {"agent": {"kind": "r2d2"}}, "the recurrent state"),
        (None, {"agent": {"kind": "offline_toys:ExtrasConfig"}}, "items hold doubt from its"),
        (None, {"final_updates": 5}, "final_updates: cannot be used"),
        (None, {"state_count_bonus": 1}, "state_count_bonus: cannot be used"),
        (None, {"replay": {"dataset_share": 0.01}}, "leaves one of its two parts empty"),
        (None, {"replay": {"dataset": "nothing.npz"}}, "there is no file"),
    ],
)
def test_what_cannot_be_right_is_refused(counting, tmp_path, edit, settings, message):
    path = edited(counting, tmp_path / "d.npz", **edit(np.load(counting))) if edit else counting
    with pytest.raises(hucc.ConfigError, match=re.escape(message)):
        hucc.setup_training(config_for(path, **settings))


def test_a_dataset_of_other_dynamics_is_refused_but_may_be_scored_on_them(tmp_path):
    env, agent = {"kind": "gym", "id": "Pendulum-v1", "max_episode_steps": 10}, {"kind": "sac"}
    path, moon = collected(tmp_path, 2, env=env, agent=agent), {"args": {"g": 1.6}}
    with pytest.raises(hucc.ConfigError, match=r"env\.args\.g=None, and this run has 1\.6"):
        hucc.setup_training(config_for(path, env | moon, agent=agent))
    allowed = env | {"max_episode_steps": 30, "eval": moon}
    hucc.setup_training(config_for(path, allowed, agent=agent)).close()


def test_a_dataset_of_another_version_is_refused(tmp_path):
    path = collected(tmp_path, 2, env={"kind": "gym", "id": "CartPole-v1"})
    with pytest.raises(hucc.ConfigError, match=r"is of CartPole-v1, and env\.id is CartPole-v0"):
        hucc.setup_training(config_for(path, {"kind": "gym", "id": "CartPole-v0"}))


def test_a_flipped_bit_is_found(counting, tmp_path):
    content = bytearray(counting.read_bytes())
    content[content.index(np.load(counting)["obs"][-50:].tobytes())] ^= 1
    (tmp_path / "d.npz").write_bytes(content)
    with pytest.raises(hucc.HuccError, match="cannot be read"):
        hucc.setup_training(config_for(tmp_path / "d.npz"))


def test_a_sweep_checks_and_sizes_its_dataset_at_submission(counting, tmp_path):
    def submitted(path):
        return RunRules().validate(config_for(path, {"kind": "cartpole"}).to_dict())

    with pytest.raises(hucc.ConfigError, match=r"has obs float32\[2\], and the env has"):
        submitted(counting)
    data = np.load(path := cartpole_dataset(tmp_path))
    copies = {name: np.concatenate([data[name]] * 10_000) for name in data if name != "format"}
    small, large = (
        RunRules().needs(submitted(each), sizes_memory=True).memory
        for each in (path, edited(path, tmp_path / "large.npz", **copies))
    )
    assert 1 < (large - small) / (1_000_000 * (16 + 8 + 4)) < 4  # in bytes of float32 steps


def test_a_report_says_updates_and_does_not_pool_other_data(tmp_path, capsys):
    path = cartpole_dataset(tmp_path)
    for seed in (0, 1):
        config = config_for(path, {"kind": "cartpole"}, seed=seed, max_steps=3)
        hucc.train(config, tmp_path / "runs" / str(seed), labels=[f"seed={seed}"])
        edited(path, path, reward=[2.0] * 100)
    main(["report", str(tmp_path / "runs")])
    report = capsys.readouterr().out
    assert re.search(r" updates +seconds", report)
    assert len(set(re.findall(r"dataset [0-9a-f]{8}", report))) == 2
    main(["status", str(tmp_path / "runs")])
    assert re.search(r"state +update ", capsys.readouterr().out)


def test_the_learner_gets_ataris_clipped_rewards_and_lives(tmp_path):
    pytest.importorskip("ale_py")
    env = {"kind": "atari", "id": "SpaceInvaders", "life_loss": True, "clip_rewards": True}
    settings = {
        "agent": {"kind": "dqn", "epsilon": 1, "n_step": 1},
        "actors": {"envs_per_thread": 1},
        "model": {"hidden": []},
    }
    data = np.load(path := collected(tmp_path, 1, env=env, **settings))
    items = all_items(path, len(data["reward"]), env=env, **settings)
    np.testing.assert_array_equal(items["obs"][0], data["obs"])
    np.testing.assert_array_equal(items["reward"], np.sign(data["reward"]))
    assert (items["discount"] == 0).sum() == 3  # lives
    plain = env | {"life_loss": False, "clip_rewards": False}
    items = all_items(path, len(data["reward"]), env=plain, **settings)
    assert (items["reward"].sum(), (items["discount"] == 0).sum()) == (data["episode.return"], 1)
