"""Real processes, and real signals."""

import random
import signal
import time

import pytest
from helpers import HUCC, background, record, run, same_weights, wait_until

import hucc
from hucc_launch.folders.checkpoints import newest_checkpoint
from hucc_launch.folders.metrics import read_metrics

pytestmark = pytest.mark.slow

DETERMINISTIC = [
    "deterministic=true",
    "device=cpu",
    "max_steps=30000",
    "actors.threads=2",
    "replay.capacity=3000",
    "replay.batch_size=32",
    "replay.samples_per_insert=2",
    "eval.interval=3000",
    "log.interval=200",
]


def last_step(run_dir):
    return max((row["step"] for row in read_metrics(run_dir)), default=0)


def results(run_dir):
    timed = ("time", "speed/steps_per_s")
    return [
        {k: v for k, v in row.items() if not k.startswith(timed)} for row in read_metrics(run_dir)
    ]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    hucc.train(hucc.compose(*DETERMINISTIC), run_dir)
    return run_dir


def test_signals_save_and_the_resumed_run_equals_an_unbroken_one(tmp_path, unbroken):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        goal = last_step(tmp_path) + 2000
        with background(HUCC, "train", *DETERMINISTIC, f"hydra.run.dir={tmp_path}") as process:
            wait_until(lambda goal=goal: last_step(tmp_path) > goal)
            process.send_signal(number)
            output = process.communicate(timeout=30)[0]
        assert process.returncode == 128 + number
        assert "Interrupted and saved" in output
        assert "Traceback" not in output
        assert record(tmp_path)["state"] == "preempted"
        assert int(newest_checkpoint(tmp_path).stem) >= last_step(tmp_path)
    run(HUCC, "train", f"hydra.run.dir={tmp_path}")  # the folder knows its experiment
    assert same_weights(tmp_path, unbroken)
    assert results(tmp_path) == results(unbroken)


def test_a_run_resumes_after_kill_9_at_any_moment(tmp_path, unbroken):
    # It saves after nearly every update, so most kills land in a save.
    command = [HUCC, "train", *DETERMINISTIC, f"hydra.run.dir={tmp_path}"]
    rng, cut_saves = random.Random(0), 0
    for attempt in range(6):
        before = newest_checkpoint(tmp_path)
        with background(*command, "checkpoint.interval_s=0.005") as process:
            wait_until(lambda was=before: newest_checkpoint(tmp_path) != was or process.poll())
            time.sleep(rng.uniform(0, 0.3))
            while attempt % 2 and process.poll() is None:  # and these are made to
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.01)
                if any(tmp_path.glob("checkpoints/**/*.partial")):
                    break
                process.send_signal(signal.SIGCONT)
                time.sleep(rng.uniform(0, 0.01))
            assert process.poll() is None, process.stdout.read()
        cut_saves += any(tmp_path.glob("checkpoints/**/*.partial"))
        hucc.load_policy(tmp_path)
    run(*command)
    assert cut_saves >= 2
    assert same_weights(tmp_path, unbroken)
    assert results(tmp_path) == results(unbroken)
    assert not any(tmp_path.glob("checkpoints/**/*.partial"))


def faulty(fault, *more):
    return [HUCC, "train", "env=gym", "env.id=toys:Faulty-v0", f"+env.args.fault={fault}", *more]


def children(process):
    return run("pgrep", "-P", process.pid, check=False).stdout.split()


def gone(pids):
    states = run("ps", "-o", "stat=", "-p", ",".join(pids), check=False).stdout.split()
    return all(state.startswith("Z") for state in states)


@pytest.mark.parametrize(
    ("fault", "more", "who"),
    [
        ("sleep", [], "actor 0"),
        ("spin", ["deterministic=true"], "actor 0"),
        ("sleep", ["max_steps=1", "eval.episodes=100", "eval.envs=1"], "the evaluation"),
    ],
)
def test_the_watchdog_names_what_is_stuck_and_the_process_ends(tmp_path, fault, more, who):
    command = faulty(fault, *more, "actors.stuck_after_s=1", f"hydra.run.dir={tmp_path}")
    done = run(*command, check=False, timeout=120)
    assert done.returncode == 1
    assert f"{who} has been stuck for 1 s while stepping its envs" in done.stderr
    assert record(tmp_path)["state"] == "failed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stuck_worker_neither_blocks_ctrl_c_nor_outlives_the_run(tmp_path, number):
    command = faulty("seize", "env.workers=2", "log.interval=16", f"hydra.run.dir={tmp_path}")
    with background(*command) as process:
        wait_until(lambda: last_step(tmp_path) == 19 * 16)
        workers = children(process)
        simulators = wait_until(lambda: len(found := grandchildren(workers)) == 2 and found)
        process.send_signal(number)
        process.wait(timeout=30)
    assert len(workers) == 4  # two for training and two for evaluation
    wait_until(lambda: gone(workers + simulators), timeout_s=10)
    assert bool(newest_checkpoint(tmp_path)) == (number == signal.SIGINT)


def test_a_hung_worker_fails_the_run_and_leaves_no_process(tmp_path):
    settings = "env.workers=1", "actors.stuck_after_s=3", f"hydra.run.dir={tmp_path}"
    with background(*faulty("seize", *settings)) as process:
        simulators = wait_until(lambda: grandchildren(children(process)))
        workers = children(process)
        output = process.communicate(timeout=30)[0]
    assert "actor 0 has been stuck for 3 s while stepping its envs" in output
    assert record(tmp_path)["state"] == "failed"
    wait_until(lambda: gone(workers + simulators), timeout_s=10)


def grandchildren(parents):
    found = run("pgrep", "-P", ",".join(map(str, parents)) or "0", "sleep", check=False)
    return found.stdout.split()


ENDLESS = "agent.simulations=1e4 agent.state_width=2 model.hidden=[2000,2000]"


@pytest.mark.parametrize(
    "settings",
    [
        "liars_dice_rebel agent.iterations=1e6 inference=torch",
        "liars_dice_rebel agent.iterations=2 agent.eval_iterations=1e6 max_steps=1",
        f"catch_efficientzero {ENDLESS} agent.random_steps=300 replay.warmup=100",
        f"catch_efficientzero {ENDLESS} max_steps=1",
    ],
    ids=["a solve", "a policy's evaluation", "self-play and reanalysis", "a search's evaluation"],
)
def test_ctrl_c_ends_a_long_search_cleanly(tmp_path, settings):
    with background(
        HUCC, "train", *f"experiment={settings}".split(), f"hydra.run.dir={tmp_path}"
    ) as process:
        wait_until((tmp_path / "tb").exists)
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=30)[0]
    assert process.returncode == 128 + signal.SIGINT, output
    assert "Interrupted and saved" in output
