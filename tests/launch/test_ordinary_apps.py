"""Habits of real Hydra apps, each of which must give what it gives under Hydra's own launcher."""

from pathlib import Path

import pytest
from apps import APP, logs, results, write_app
from helpers import wait_until
from projects import HOLD

pytestmark = pytest.mark.slow

SCHEMA = """
class Kind(enum.Enum):
    A = 1
@dataclass
class Layer:
    width: int = 3
@dataclass
class Net:
    x: int = 0
    kind: Any = Kind.A
    layers: list[Layer] = field(default_factory=lambda: [Layer("${x}")])
"""
FLAGS = """
parser = argparse.ArgumentParser()
parser.add_argument("--task")
flags, sys.argv[1:] = parser.parse_known_args()
"""
CASES = {
    "a schema": (
        (
            "net = OmegaConf.to_object(cfg)\nreturn net.layers[0].width, net.kind.value",
            "Net",
            SCHEMA,
        ),
        [],
        [(1, 1), (2, 1)],
    ),
    "a cached resolver": (
        (
            "return cfg.y",
            "{'x': 0, 'y': '${ten:${x}}'}",
            "OmegaConf.register_new_resolver('ten', lambda x: 10 * x, use_cache=True)",
        ),
        [],
        [10, 20],
    ),
    "an object made of a variable": (
        (
            "return cfg.y == {os.environ['HOME']}",
            "{'x': 0, 'y': '${set:${oc.env:HOME}}'}",
            "OmegaConf.register_new_resolver('set', lambda value: {value})",
        ),
        [],
        [True] * 2,
    ),
    "an override inside another": (
        ("return list(cfg.row)", "{'x': 0, 'row': [0]}"),
        ["row=[1,2]", "row.0=3"],
        [[3, 2]] * 2,
    ),
    "flags of its own": (("return flags.task", "{'x': 0}", FLAGS), ["--task", "ant"], ["ant"] * 2),
    "a deletion": (
        ("return dict(cfg.o)", "{'x': 0, 'o': {'a': 1}}"),
        ["~o", "+o={b:2}"],
        [{"b": 2}] * 2,
    ),
    "the job's own values": (
        ("return Path(cfg.out).samefile('.')", "{'x': 0, 'out': '${hydra:runtime.output_dir}'}"),
        ["hydra.job.chdir=true"],
        [True] * 2,
    ),
    "a pool of workers": (
        ("should_stop()\nwith multiprocessing.Pool(1) as p:\n    return p.apply(abs, [-cfg.x])",),
        [],
        [1, 2],
    ),
    "a file above it": (
        ("return (Path(__file__).resolve().parents[1] / 'beside.txt').read_text()",),
        [],
        ["data"] * 2,
    ),
    "an Enum that a call makes": (
        (
            "return cfg.mode is Mode.slow",
            "Conf",
            "Mode = enum.Enum('Speeds', 'fast slow')\n"
            "@dataclass\nclass Conf:\n    x: int = 0\n    mode: Mode = Mode.fast",
        ),
        ["mode=slow"],
        [True] * 2,
    ),
    "submitit's JobEnvironment": (
        ("import submitit\njob = submitit.JobEnvironment()\nreturn job.job_id, job.num_tasks",),
        [],
        [("0", 1), ("1", 1)],
    ),
    "a pickled `open`": (
        ("import pickle\nreturn pickle.loads(pickle.dumps(open)) is open",),
        [],
        [True] * 2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_app_with(local, case):
    app, arguments, expected = CASES[case]
    (local.folder.parent / "beside.txt").write_text("data")
    write_app(local, *app)
    local.launch("x=1,2", *arguments)
    assert results(local) == expected


def test_an_app_with_its_own_handler_is_not_taken_for_done(local):
    body = "told = []\nsignal.signal(signal.SIGTERM, lambda *_: told.append(1))\n"
    body += "if not Path('second').exists():\n    Path('second').touch()\n"
    write_app(local, body + "    os.kill(os.getpid(), signal.SIGTERM)\nreturn len(told)")
    local.launch()
    assert (local.column("attempts"), results(local)) == ([2], [0])


def test_an_app_that_rewrites_its_config_and_exits_badly_fails_with_the_same_config(local):
    body = "print('x is', cfg.x)\ncfg.x += 1\nOmegaConf.save(cfg, 'config.yaml')\nsys.exit(-1)"
    write_app(local, body)
    local.launch("hydra.job.chdir=true", max_retries=1, check=False)
    (run,) = local.status()
    assert (run["state"], run["attempts"]) == ("failed", 2)
    assert Path(run["dir"], "output.log").read_text().count("x is 0") == 2


def test_timestamps_are_no_part_of_an_id_and_an_ignored_key_can_mend_a_failure(local):
    config = "{'batch': 64, 'stamp': '${now:%S%f}', 'name': 'run-${stamp}'}"
    write_app(local, "assert cfg.batch < 10\nreturn cfg.batch", config)
    local.launch(ignored_keys="[batch]", check=False)
    assert "1 failed" in local.launch("batch=8", ignored_keys="[batch]", check=False).stdout
    local.hucc("retry")
    assert results(local) == [8]


def test_a_main_program_sets_up_for_a_task_in_another_module(local):
    (local.folder / "task").mkdir()
    local.write("task/__init__.py", "")
    local.write("task/run.py", APP.format(before="KNOWN = []", body="    return KNOWN"))
    main = "import task.run as task\ntask.ConfigStore.instance().store('c', {})\n"
    main += "task.KNOWN.append(1)\ntask.main()"
    local.write("app.py", main)
    local.launch()
    assert results(local) == [[1]]


def test_any_task_that_raises_fails_the_run(remote):
    body = (
        "if os.environ['SLURM_PROCID'] == '1':\n"
        "    __import__('atexit').register(print, 'a later line in the log that tasks share')\n"
        "    raise ValueError('rank one')\n"
        "time.sleep(100)"
    )
    write_app(remote, body)
    assert remote.launch(tasks_per_node=2, wait="true", check=False).returncode == 1
    wait_until(lambda: not remote.queue(), timeout_s=30)
    assert remote.column("error") == ["task 1 ended with code 1: ValueError: rank one"]


def test_a_random_value_is_drawn_once_for_each_run_and_reruns_nothing(local):
    before = "import uuid\nOmegaConf.register_new_resolver('uuid', lambda: uuid.uuid4().hex)"
    config = "{'x': 0, 'name': '${uuid:}', 'file': '${name}.txt'}"
    write_app(local, "return cfg.name, cfg.file", config, before)
    local.launch("x=1,2")
    first = results(local)
    assert first[0] != first[1]
    assert all(file == f"{name}.txt" for name, file in first)
    assert first[0][0] in Path(local.column("dir")[0], "config.yaml").read_text()
    assert "The value of file, name changes" in local.launch("x=1,2").stdout
    assert (local.column("attempts"), results(local)) == ([1, 1], first)


def test_a_queued_job_has_its_own_variables_and_the_submitted_code_and_configs(remote):
    body = """\
import parts
Path(__file__).with_name("results").mkdir()
Path(__file__).with_name("results").joinpath("score.txt").write_text("7")
child = subprocess.check_output([sys.executable, "-c", "import parts; print(parts.VERSION)"])
beside = OmegaConf.load(Path(__file__).with_name("config.yaml"))
return cfg.job, parts.VERSION, child.strip(), beside.text"""
    config = "{'job': '${oc.env:SLURM_ARRAY_JOB_ID,local}'}"
    write_app(remote, body, config, "sys.path.insert(0, os.getcwd())")
    callback = "+hydra.callbacks.own._target_=hydra.experimental.callback.Callback"
    assert "on_multirun_end is called now" in remote.launch(HOLD, callback).stdout
    (job,) = remote.queue("%F")
    remote.edit("parts.py", "first", "second")
    remote.edit("config.yaml", "plain", "edited")
    remote.release()
    remote.hucc("wait")
    assert results(remote) == [(job, "first", b"first", "plain")]
    assert (remote.folder / "results" / "score.txt").read_text() == "7"
    assert "config.yaml has changed since submission" in logs(remote)[0]


def test_a_run_reads_back_what_it_has_written_over_a_frozen_file(local):
    body = "file = Path(__file__).with_name('config.yaml')\nbefore = file.read_text()\n"
    write_app(local, body + "file.write_text(before + '#')\nreturn file.read_text().count('#')")
    local.launch("x=1,2", max_parallel=1)
    assert results(local) == [1, 2]


def test_hydra_zen_launches_its_tasks_and_gets_their_results(local):
    app = """\
from hydra_zen import builds, launch, make_config, zen
def task(x, pair):
    return x * pair["b"]
config = make_config(x=0, pair=builds(dict, b="${x}"))
overrides = ["x=2,3", "hydra/launcher=hucc_local", "hydra.sweep.dir=sweep"]
(jobs,) = launch(config, zen(task), overrides, multirun=True, version_base="1.3")
print([(job.cfg.x, job.return_value) for job in jobs])
"""
    local.write("app.py", app)
    assert local.run(local.command()[0], "app.py").stdout.endswith("[(2, 4), (3, 9)]\n")
