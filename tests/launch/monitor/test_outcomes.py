"""What became of real runs, as Chromium shows it on the live page."""

import contextlib
from pathlib import Path

import pytest
from apps import write_app
from helpers import wait_until
from pages import monitor, table_rows, window
from projects import Project

pytestmark = pytest.mark.slow

# The highest x is the best trial, and the worst config on fresh seeds, which start at 1000.
LUCKY = """\
score = (cfg.x if cfg.seed < 1000 else -10 * cfg.x) + cfg.seed % 3 / 10
for step in (1, 2):
    log_metrics(step, {"score": score * step / 2})
"""


def test_a_confirmed_search_names_the_winner_and_not_the_best_trial(local, page):
    write_app(local, LUCKY, "{'x': 0, 'seed': 0}")
    search = "hydra/sweeper=hucc", "hydra.sweeper.search=tpe", "hydra.sweeper.samples=2"
    keys = {"metric": "score", "maximize": "true", "wait": "true", "warm_start": "true"}
    local.launch(*search, "hydra.sweeper.confirm=3", "x=interval(1,99)", "seed=0", **keys)
    with monitor(local.sweep) as (_, url, token, _):
        page.goto(f"{url}/?token={token}")
        rows = table_rows(page)
        winner, best_trial = sorted((row["x"] for row in rows if not row["stage"]), key=float)
        verdict = window(page, "verdict").inner_text()
        assert f"The best on fresh seeds is x={winner}." in verdict
        assert f"app.py x={winner} seed=1000" in verdict
        assert "Before the confirmation, the best score was" in verdict
        assert f"x={best_trial}" not in verdict
        marked = [(row["x"], row["seed"]) for row in rows if row["stage"] == "confirmation"]
        assert marked == [(x, f"100{seed}") for x in (winner, best_trial) for seed in (1, 0, 2)]
        page.get_by_text(name := rows[0]["run"], exact=True).click()
        assert "stage\tconfirmation" in window(page, "runs", f"run_{name}").inner_text()


def test_runs_that_slurm_has_ended_say_why(tmp_path, own_cluster, page):
    watched = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\n"
    env = own_cluster(f"{watched}JobAcctGatherParams=OverMemoryKill", accounting=False)
    with contextlib.closing(Project(tmp_path, "slurm", env)) as project:
        project.write("hold")
        project.write("fault-0", "grow")
        keys = {"metric": "score", "maximize": "true", "mem_gb": 0.3}
        project.launch("x=1", timeout_min=0.1, max_num_timeout=0, **keys)
        project.launch("x=0,2", **keys)
        with monitor(project.sweep, env=project.env) as (_, url, token, _):
            page.goto(f"{url}/?token={token}")
            wait_until(lambda: project.column("state") == ["failed", "failed", "running"], 120, 0.5)
            project.run("sbatch", "-p", "high", "-c", "8", "-o", "/dev/null", "--wrap", "sleep 600")
            page.get_by_text("3 runs: 2 failed, 1 preempted").wait_for()
            rows = {row["x"]: row for row in table_rows(page)}
            assert [rows[x]["state"] for x in "012"] == ["failed", "failed", "preempted"]
            assert rows["0"]["why"].startswith("out of memory: SLURM ended the job.")
            assert rows["1"]["why"].startswith("time limit:")
            saved = Path(project.sweep, rows["2"]["run"], "count.txt").read_text()
            assert rows["2"]["step"].replace(",", "") == saved
            page.get_by_text(name := rows["0"]["run"], exact=True).click()
            assert "a larger mem_gb" in window(page, "runs", f"run_{name}").inner_text()
