import json

import numpy as np
import openspiel_games
import pytest
import torch
from helpers import HUCC, fill, record, run, same_weights, tiny
from rebel_reference import Subgame, add_recursive_policy

import hucc
from hucc import _native
from hucc.agents.rebel.losses import policy_loss, value_loss
from hucc.agents.rebel.whole_games import policy_items
from hucc.cli import main
from hucc.models.inference import Inference
from hucc_launch.common.machine import MemoryLimit
from hucc_launch.folders.metrics import read_metrics

MODEL = {"hidden": [32, 32], "activation": "gelu", "layer_norm": True}


def rebel(faces=3, agent=(), **changes):
    env = {"kind": "liars_dice", "faces": faces} if faces else {"kind": "kuhn_poker"}
    agent = {"kind": "rebel", "iterations": 16, **dict(agent)}
    return tiny(env=env, agent=agent, model=MODEL).with_changes(changes)


def still(**options):
    """A setup whose value network says something, and never changes."""
    free = {"capacity": 10**5, "warmup": 10**5}
    setup = hucc.setup_training(rebel(deterministic=True, max_steps=1e9, replay=free, **options))
    setup.model["value"].layers[-1].weight.data.mul_(100)
    setup.source.actors.weights.publish()
    return setup


def subgame_of(setup, **root):
    def network(queries):
        return setup.model["value"](torch.from_numpy(queries)).detach().double().numpy()

    config = setup.config
    return Subgame(config.env.faces, config.agent.solver, config.agent.depth, network, **root)


def items(setup, replay="main"):
    return setup.source.stores[replay].items.copy(0, 2**62)[1]


def test_losses_by_hand():
    errors = torch.tensor([[0.5, -3.0]])
    assert value_loss(errors, 0 * errors).tolist() == [[0.25, 5.0]]
    logits, legal = torch.tensor([[[0.0, 0.0, 9.0]]]), torch.tensor([[True, True, False]])
    for target in (torch.tensor([[[0.8, 0.2, 0]]]), torch.tensor([[[204, 51, 0]]]).byte()):
        expected = 0.8 * np.log(1.6) + 0.2 * np.log(0.4)
        assert policy_loss(logits, target, legal).item() == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["cfr", "fp"])
@pytest.mark.parametrize(
    ("depth", "bits", "inference"), [(1, 32, "torch"), (2, 8, "auto"), (3, 32, "auto")]
)
def test_examples_equal_a_plain_reference(solver, depth, bits, inference):
    agent = {"solver": solver, "depth": depth, "policy_network": True, "policy_bits": bits}
    with still(
        agent=agent | {"iterations": 6}, inference=inference, actors={"envs_per_thread": 1}
    ) as setup:
        fill(setup, 24)
        values, policies = items(setup), items(setup, "policy")
    assert policies["target"].dtype == (np.uint8 if bits == 8 else np.float32)
    stored = zip(policies["obs"], policies["legal"], policies["target"], strict=True)
    bids = set()
    for queries, targets in zip(
        values["obs"].reshape(12, 2, -1), values["target"].reshape(12, 2, -1), strict=True
    ):
        query = queries[0]
        bids.add(bid := query[2:9].argmax() if query[2:9].any() else -1)
        beliefs = query[9:].reshape(2, 3).astype(float).clip(1e-80)
        subgame = subgame_of(setup, bid=bid, player=int(query[0]), beliefs=beliefs)
        for _ in range(6):
            subgame.iterate()
        average = subgame.average()
        np.testing.assert_allclose(queries[1], subgame.query((), 1, average), atol=1e-6)
        np.testing.assert_allclose(targets, subgame.means, atol=1e-4)
        for node in sorted(subgame.nodes, key=len):
            query, legal, target = next(stored)
            assert np.flatnonzero(legal).tolist() == list(subgame.legal(node))
            if bid < 0 and (solver == "cfr" or not node):  # elsewhere rounding breaks exact ties
                expected = subgame.query(node, subgame.actor(node), average)
                np.testing.assert_allclose(query, expected, atol=1e-3)
                scale, error = (255, 0.51 / 255) if bits == 8 else (1, 0)
                np.testing.assert_allclose(
                    target.T[legal] / scale, average[node], atol=error + 1e-3
                )
    assert len(bids) > 1


@pytest.mark.parametrize(("solver", "exploration"), [("cfr", 0), ("cfr", 0.8), ("fp", 0.25)])
def test_leaves_are_drawn_by_the_strategies_of_a_random_iteration(solver, exploration):
    games, agent = 6000, {"solver": solver, "iterations": 4, "exploration": exploration}
    with still(agent=agent, actors={"envs_per_thread": games}) as setup:
        fill(setup, 4 * games)
        second = items(setup)["obs"][2 * games :: 2]
    subgame, chances, known = subgame_of(setup), np.zeros(7), []
    for _ in range(5):
        played = subgame.played()
        for leaf in subgame.leaves():
            own = subgame.reach(leaf, played).sum(1)
            uniform = np.array([1 / len(subgame.legal(leaf[:length])) for length in (0, 1)])
            explored = (1 - exploration) * own + exploration * uniform
            chances[leaf[1]] += (explored[0] * own[1] + own[0] * explored[1]) / 2 / 5
            known.append(subgame.query(leaf, 0, played))
        subgame.iterate()
    np.testing.assert_allclose(second[:, 2:9].mean(0), chances, atol=0.02)
    # The beliefs there are the strategies' own, whatever was explored.
    went_on = second[second[:, 2:9].any(1)]
    assert np.abs(went_on[:, None] - np.array(known)).max(2).min(1).max() < 1e-3


@pytest.mark.parametrize("solver", ["cfr", "fp"])
def test_the_averaged_policy_and_acting_equal_the_exact_mean_over_all_stops(solver):
    with still(agent={"solver": solver, "iterations": 2, "eval_iterations": 6}) as setup:
        add_recursive_policy(subgame_of(setup), 6, sums := {})
        search, game = setup.agent._search, setup.config.env.game()
        found = dict(policy_items(search.averaged_policy(setup.model, 4000, 0, 2)))
        compared = 0
        for history, weights in sums.items():
            for hand, name in enumerate(game.information_states(history)):
                if (reach := weights[:, hand].sum()) > 0.05:
                    compared += 1
                    assert found[name] == pytest.approx(weights[:, hand] / reach, abs=0.04)
        assert compared > 40

        # A seat keeps to one sample, so its two actions have the chance that the mean gives them.
        rows, policy = 4000, setup.policy
        hand, opening = np.unravel_index(sums[()][:4].T.argmax(), (3, 4))
        seen = {"dice": np.full((rows, 1), hand + 1), "history": np.full((rows, 6), -1)}
        seen["action_mask"] = np.ones((rows, 7))
        opened = policy(seen)
        seen["history"][:, :2] = opening, opening + 1
        actions = policy(seen)[opened == opening]
    assert np.bincount(opened, minlength=6) / rows == pytest.approx(sums[()][:, hand], abs=0.03)
    expected = sums[opening, opening + 1][:, hand]
    assert np.bincount(actions, minlength=7)[opening + 2 :] / rows == pytest.approx(
        expected, abs=0.03
    )


def test_a_policy_refuses_what_no_game_could_show():
    with still() as setup:
        seen = {"dice": [[1]], "history": [[3, 2, -1, -1, -1, -1]], "action_mask": [[1] * 7]}
        with pytest.raises(ValueError, match="illegal action 2"):
            setup.policy(seen)
        with pytest.raises(ValueError, match=r"\[0\] is not a valid hand"):
            setup.policy(seen | {"dice": [[0]]})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rebel")
    config = rebel(
        agent={"iterations": 128, "policy_network": True},
        deterministic=True,
        max_steps=12_000,
        replay={"capacity": 6000, "batch_size": 128, "samples_per_insert": 12},
        optim={"lr": 0.01, "lr_drops": [600, 800, 1000]},
        eval={"interval": 11_999, "episodes": 128},
    )
    with hucc.setup_training(config) as setup:
        untrained = setup.evaluate(setup.policy, setup.eval_envs, config)
    return folder, config, untrained, hucc.train(config, folder)


@pytest.mark.slow
def test_it_learns_as_openspiel_scores_the_exported_policy(trained, tmp_path):
    folder, config, untrained, result = trained
    path = tmp_path / "policy.json"
    scores = json.loads(run(HUCC, "eval", folder, "--policy-out", path, "--json").stdout)
    exploitability, value = openspiel_games.score(config.env, path)
    for found in (scores, result):
        assert found["eval/exploitability"] == pytest.approx(exploitability, abs=1e-6)
        assert found["eval/value"] == pytest.approx(value, abs=1e-6)
    assert exploitability < 0.05 < 0.15 < untrained["eval/exploitability"]
    assert result["eval/policy_exploitability"] < untrained["eval/policy_exploitability"] / 3
    assert record(folder)["objective"] == {"metric": "eval/exploitability", "maximize": False}
    assert read_metrics(folder)[-1]["replay/samples_per_insert"] == pytest.approx(12, rel=0.01)


def test_the_loaded_policy_beats_a_random_opponent(trained):
    dataset = hucc.collect(trained[0], 400)
    assert dataset["episode.return"].mean() > 0.3


def test_it_learns_kuhn_poker_with_subgames_of_one_action(tmp_path):
    config = rebel(
        faces=None,
        agent={"depth": 1, "iterations": 128},
        deterministic=True,
        max_steps=12_000,
        replay={"capacity": 4000, "batch_size": 128, "samples_per_insert": 8},
        optim={"lr": 0.01, "lr_drops": [400, 550, 650]},
        eval={"interval": None, "episodes": 256},
    )
    result = hucc.train(config, tmp_path)
    assert result["eval/exploitability"] < 0.06  # a uniform policy's is 0.458
    assert result["eval/value"] == pytest.approx(-1 / 18, abs=0.03)


def test_a_resumed_run_with_both_replays_equals_an_unbroken_one(tmp_path):
    agent, optim = {"policy_network": True, "policy_capacity": 700}, {"lr_drops": [70]}
    config = rebel(agent=agent, optim=optim, deterministic=True, actors={"threads": 2})
    hucc.train(config, tmp_path / "unbroken")
    hucc.train(config.with_changes({"max_steps": 900}), tmp_path / "resumed")
    assert any(tmp_path.glob("resumed/checkpoints/replay/policy.items-*"))
    hucc.train(config, tmp_path / "resumed")
    assert same_weights(tmp_path / "unbroken", tmp_path / "resumed")


def test_threads_and_ranks_play_different_games(monkeypatch):
    played = []
    for rank in (0, 1, 0):
        monkeypatch.setenv("HUCC_TASK_RANK", str(rank))
        with still(actors={"threads": 2}) as setup:
            fill(setup, 128)
            played += [rows.tobytes() for rows in items(setup)["obs"][64:].reshape(2, -1)]
    assert played[:2] == played[4:]
    assert len(set(played)) == 4


def test_free_threads_in_half_precision_hold_the_ratio(tmp_path):
    actors = {"devices": ["cpu", "spare"], "threads_per_device": 2, "precision": "bfloat16"}
    hucc.train(rebel(inference="torch", actors=actors), tmp_path)
    log = (tmp_path / "train.log").read_text()
    assert "threads 4 x envs 16" in log
    assert "value: torch on cpu in bfloat16" in log
    assert 1.7 < read_metrics(tmp_path)[-1]["replay/samples_per_insert"] < 2.05


def test_the_least_exploitable_config_ranks_first(tmp_path, capsys):
    scores = {}
    for depth in (1, 9):  # 9 is the whole game
        config = rebel(
            agent={"depth": depth, "iterations": 64},
            max_steps=10,
            final_updates=1,
            eval={"episodes": 64},
        )
        result = hucc.train(config, tmp_path / str(depth), labels=[f"agent.depth={depth}"])
        scores[depth] = result["eval/exploitability"]
    capsys.readouterr()
    main(["report", str(tmp_path), "--json"])
    assert [row["mean"] for row in json.loads(capsys.readouterr().out)] == [scores[9], scores[1]]
    assert scores[9] < scores[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": {"iterations": 7}}, "agent.iterations: should be even"),
        ({"env": {"kind": "cartpole"}}, "rebel needs env=liars_dice or env=kuhn_poker"),
        ({"env": {"dice": 5, "faces": 6}}, "too large.* Lower env.dice"),
        ({"env": {"dice": 2, "faces": 7}}, "too large.* need about .* Lower env.dice"),
        (
            {"env": {"faces": 9}, "agent": {"depth": 20}, "actors": {"envs_per_thread": 9999}},
            "Lower agent.depth",
        ),
        ({"state_count_bonus": 1}, "state_count_bonus: rebel solves subgames"),
        ({"agent": {"policy_network": True, "policy_capacity": 6e10}}, "its policy replay"),
    ],
)
def test_bad_settings_are_named(monkeypatch, changes, message):
    monkeypatch.setattr(
        "hucc.agents.rebel.whole_games.usable_memory", lambda: MemoryLimit(16e9, "this machine")
    )
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(rebel().with_changes(changes))


def test_a_game_that_no_machine_could_hold_is_refused_at_submission(tmp_path):
    sweep = "experiment=liars_dice_rebel", "env.dice=1,5", f"hydra.sweep.dir={tmp_path}"
    assert "too large" in run(HUCC, "train", "-m", *sweep, check=False).stderr
    assert not any(tmp_path.glob("*/run.json"))


def test_only_rebel_exports_a_policy(tmp_path):
    hucc.train(tiny(max_steps=10), tmp_path)
    with pytest.raises(SystemExit, match="--policy-out: only agent=rebel"):
        main(["eval", str(tmp_path), "--policy-out", str(tmp_path / "policy.json")])


def test_the_core_refuses_a_network_of_another_game():
    table = _native.GameTable(_native.KuhnPoker())
    with still() as setup, pytest.raises(ValueError, match="doesn't fit the game"):
        _native.Profile(table).imitate(
            Inference.of(setup.model, 1).network(0, "value", setup.agent._search.networks["value"])
        )
