"""Reports over several tasks, and `hucc.load_results`."""

import itertools
import json

import numpy as np
import pytest
from helpers import tiny
from made_up import add_run, edit_record
from scipy import stats

import hucc
from hucc.cli import main
from hucc_launch.folders.record import Proposal, Stage
from hucc_launch.search.suite import interquartile_mean

AGENTS, TASKS = ("ppo", "dqn"), ("Acrobot", "CartPole", "Été")
LOW, HIGH = np.array([-500, 0, 0]), np.array([-100, 500, 1])
NORMALISED = np.random.default_rng(0).uniform(size=(2, 5, 3)).round(1) + np.array([[[0.3]], [[0]]])


@pytest.fixture
def sweep(tmp_path):
    for a, seed, t in itertools.product(range(2), range(5), range(3)):
        config = {"agent": AGENTS[a], "env.id": TASKS[t], "seed": seed}
        score = LOW[t] + NORMALISED[a, seed, t] * (HIGH[t] - LOW[t])
        add_run(tmp_path / "sweep", f"{a}{seed}{t}", config, [(0, int(LOW[t])), (9, float(score))])
    return tmp_path / "sweep"


def report(capsys, *arguments):
    main(["report", *map(str, arguments)])
    return capsys.readouterr().out


@pytest.mark.parametrize("header", ["", "\ufeffTask, low, high\r\n", "# ours\nenv,random,human,\n"])
def test_aggregates_follow_their_definitions(sweep, capsys, header):
    lines = "".join(
        f"{t},{low},{high:e}\r\n" for t, low, high in zip(TASKS, LOW, HIGH, strict=True)
    )
    (scale := sweep.with_name("my scale.csv")).write_bytes(f"{header}{lines}\r\n".encode())
    best, other = json.loads(report(capsys, sweep, "--task", "env.id", "--scale", scale, "--json"))
    ours, theirs = NORMALISED
    assert (best["config"], other["config"]) == ({"agent": "ppo"}, {"agent": "dqn"})
    assert best["iqm"] == pytest.approx(stats.trim_mean(ours, 0.25, axis=None))
    assert best["tasks"] == pytest.approx(
        dict(zip(TASKS, LOW + ours.mean(0) * (HIGH - LOW), strict=True))
    )
    chance = stats.mannwhitneyu(ours.round(6), theirs.round(6)).statistic.mean() / 25
    assert best["improvement"] == pytest.approx([0.5, chance], abs=0.03)  # rounding breaks ties

    # The bootstrap's interval is too narrow with five seeds, but not by much.
    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    low, high = stats.bootstrap(ours.T, iqm, method="percentile", rng=0).confidence_interval
    assert best["iqm_low"] < low < high < best["iqm_high"]
    assert best["iqm_high"] - best["iqm_low"] < 2 * (high - low)


def test_a_task_with_more_seeds_gets_no_more_weight():
    assert interquartile_mean([np.zeros(2), np.ones(10)]) == pytest.approx(0.5)


def test_the_task_is_found_and_its_scores_are_never_ranked_against_another_tasks(sweep, capsys):
    text = report(capsys, sweep, "--figures", sweep.with_name("f"), "--latex", sweep.with_name("t"))
    assert "each task's worst run here is 0" in text
    assert all(f"{task}: Final eval/return" in text for task in TASKS)
    rows = json.loads(report(capsys, sweep, "--json"))
    assert [row["tied"] for row in rows[::2]] == [True] * 3
    assert "agent & Acrobot & CartPole & Été & IQM" in sweep.with_name("t").read_text()
    for name in ("curves", "aggregate"):
        assert (sweep.with_name("f") / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert ">ppo<" in (sweep.with_name("f") / f"{name}.svg").read_text()


def confirm(sweep, agent, task, score):
    for seed in (1000, 1001):
        config = {"agent": agent, "env.id": task, "seed": seed}
        run = add_run(sweep, f"{agent}{task}{seed}", config, [(9, score + seed % 2)])
        edit_record(run, search=Proposal("s", "t", Stage.CONFIRMATION, 0, (), ())._asdict())


def test_an_aggregate_has_only_fresh_scores_or_none_and_no_pruned_ones(sweep, capsys):
    def means():
        rows = json.loads(report(capsys, sweep, "--task", "env.id", "--json"))
        return {r["config"]["agent"]: (r["iqm"], r["tasks"]["Acrobot"]) for r in rows}

    before, pairs = means(), list(itertools.product(AGENTS, TASKS))
    for agent, task in pairs[:-1]:
        confirm(sweep, agent, task, 7)
    assert means() == before
    edit_record(sweep / "100", state="pruned")
    assert means()["dqn"] == (None, None)
    confirm(sweep, *pairs[-1], 7)  # fresh seeds run the whole budget
    assert means() == dict.fromkeys(AGENTS, pytest.approx((0.5, 7.5)))


def test_a_baseline_is_compared_with_the_confirmed_and_repeated_seeds_stay_apart(tmp_path, capsys):
    for folder, agent, score in (("a", "ppo", 9), ("b", "ppo", 9), ("base", "dqn", 50)):
        for seed in (ord(folder[-1]) * 2 + n for n in range(2)):
            config = {"agent": agent, "env.id": "Acrobot", "seed": seed}
            add_run(tmp_path / folder, str(seed), config, [(9, score + seed % 2)])
        if agent == "ppo":
            confirm(tmp_path / folder, agent, "Acrobot", 7)
    text = report(capsys, tmp_path / "a", tmp_path / "base", "--latex", tmp_path / "t")
    assert "The best is agent=dqn" in text
    assert "own seeds" in text
    assert "missing" not in text
    assert "dqn & $\\mathbf{50.5}" in (tmp_path / "t").read_text()
    rows = json.loads(report(capsys, tmp_path / "a", tmp_path / "b", "--json"))
    assert [row["confirmed"]["seeds"] for row in rows] == [2, 2]


def test_loaded_seeds_line_up_on_their_nominal_steps(tmp_path):
    for envs in (7, 16):
        hucc.train(
            tiny(seed=envs, actors={"envs_per_thread": envs}, deterministic=True),
            tmp_path / str(envs),
        )
    frame = hucc.load_results(tmp_path / "7", str(tmp_path / "16"))
    assert frame.groupby("seed")["step"].agg(list).tolist() == [list(range(250, 2001, 250))] * 2
    assert frame["actual_step"].nunique() > 8
    assert frame.dropna(subset="eval/return")["step"].tolist() == [1000, 2000] * 2
    first = frame.iloc[0]
    assert (first["agent"], first["model.hidden"], first["state"]) == ("apex", "[64,64]", "done")
    with pytest.raises(hucc.HuccError, match="no folder"):
        hucc.load_results(tmp_path / "nothing")
