"""Values that an app's config reads from the environment, in a sweep."""

import hashlib
import json
import os
import pickle
import shutil

import pytest
from apps import results, write_app
from helpers import record
from omegaconf import OmegaConf
from privacy import OTHER, PIN, TOKEN, files_with

from hucc_launch.common.secrets import Secrets, resolved_with_secrets, restored, user_key
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs import config_files
from hucc_launch.jobs.status import RunStatus
from hucc_launch.results.runs import Run

CONFIG = {
    "x": 0,
    "key": "${oc.env:TOKEN}",
    "header": "Bearer ${key}",
    "pin": "${oc.decode:${oc.env:PIN}}",
    "hosts": ["public", {"login": "${oc.env:TOKEN}"}],
    "unset": "${oc.env:NOT_SET,plain}",
}
RESOLVED = {
    "x": 0,
    "key": TOKEN,
    "header": f"Bearer {TOKEN}",
    "pin": PIN,
    "hosts": ["public", {"login": TOKEN}],
    "unset": "plain",
}
BODY = """\
print(OmegaConf.to_yaml(cfg, resolve=True))
log_metrics(1, {"score": cfg.x})
if Path(f"fault-{cfg.x}").exists():
    raise ValueError(f"{cfg.header!r} and {cfg.pin} were refused")
return OmegaConf.to_container(cfg, resolve=True)
"""


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("PIN", str(PIN))


@pytest.fixture
def project(local):
    write_app(local, BODY, repr(CONFIG))
    local.env |= {"TOKEN": TOKEN, "OTHER": OTHER, "PIN": str(PIN)}
    return local


def test_only_what_came_from_the_environment_is_replaced(variables):
    values, secrets = resolved_with_secrets(OmegaConf.create(CONFIG))
    assert values == RESOLVED
    assert secrets.with_texts(values) == CONFIG | {"unset": "plain"}
    assert secrets.with_values(secrets.with_texts(values)) == RESOLVED
    shown = secrets.labelled(lambda: b"one").shown(values)
    assert list(shown) == ["key", "header", "pin", "hosts"]
    assert shown["hosts"] == ["public", {"login": shown["key"]}]
    assert shown["key"].startswith("TOKEN#")
    assert shown["key"] != secrets.labelled(lambda: b"another").shown(values)["key"]


def test_a_value_is_followed_when_validation_converts_or_copies_it(monkeypatch):
    monkeypatch.setenv("RATE", "0.25")
    monkeypatch.setenv("TOKEN", TOKEN)
    written = {"lr": "${oc.env:RATE}", "own": {"lr": 0.25}, "file": "${oc.env:TOKEN}"}
    given, secrets = resolved_with_secrets(OmegaConf.create(written))
    validated = {"lr": 0.25, "own": {"lr": 0.25}, "inherits": {"lr": 0.25}, "path": f"/a/{TOKEN}"}
    assert secrets.carried(given, validated).with_texts(validated) == {
        "lr": "${oc.env:RATE}",
        "own": {"lr": 0.25},
        "inherits": {"lr": "${oc.env:RATE}"},
        "path": "/a/${oc.env:TOKEN}",
    }


def test_a_message_loses_each_spelling_of_a_value_but_not_its_digits():
    secrets = Secrets(variables={"PEM": "first line\nit's \\ second", "RANK": "0", "PIN": "4711"})
    assert secrets.redacted(repr("first line\nit's \\ second")) == '"$PEM"'
    assert secrets.redacted("bad: it's \\ second") == "bad: $PEM"
    assert secrets.redacted("rank 0, 4711, step 147110") == "rank 0, $PIN, step 147110"


def test_a_message_loses_a_value_that_is_quoted_in_an_address():
    secrets = Secrets(variables={"KEY": "a+b/c=="})
    assert secrets.redacted("403 for /data?key=a%2Bb%2Fc%3D%3D") == "403 for /data?key=$KEY"


@pytest.mark.parametrize(
    ("resolver", "text", "is_secret"),
    [
        (lambda name: os.environ[name][::-1], "${mine:TOKEN}", True),
        (lambda: f"Bearer {os.getenv('TOKEN')}", "${mine:}", True),
        (lambda: int(os.environ.copy()["PIN"]), "${mine:}", True),
        (lambda: shutil.which("no such program") or "none", "${mine:}", False),
        (lambda name: name.lower(), "${mine:TOKEN}", False),
    ],
)
def test_a_resolver_of_the_app_may_read_the_environment(
    variables, request, resolver, text, is_secret
):
    name = f"mine{request.node.callspec.indices['resolver']}"
    OmegaConf.register_new_resolver(name, resolver, use_cache=True)
    written = dict.fromkeys(("first", "cached"), text.replace("mine", name))
    values, secrets = resolved_with_secrets(OmegaConf.create(written))
    OmegaConf.clear_resolver(name)
    assert secrets.with_texts(values) == (written if is_secret else values)


def test_a_user_without_a_home_still_gets_a_key(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "~no-such-user/state")
    assert len(user_key()) == 32
    assert user_key() == user_key()


def test_a_strangers_file_gets_no_default_and_calls_no_resolver_of_the_app(variables):
    OmegaConf.register_new_resolver("dangerous", pytest.fail, replace=True)
    saved = {"a": "${oc.env:TOKEN}", "b": "${oc.env:NOT_SET,1}", "c": "${dangerous:${a}}"}
    config, secrets = restored(saved, [("a",), ("b",), ("c",)], Secrets())
    OmegaConf.clear_resolver("dangerous")
    assert config == saved | {"a": TOKEN}
    assert list(secrets.missing) == ["b", "c"]


def test_jobs_get_the_values_and_no_other_user_or_report_does(project, tmp_path):
    project.write("fault-1", "")
    sweep = "x=0,1", "key=${oc.env:TOKEN},${oc.env:OTHER}", "hydra/sweeper=hucc"
    said = project.launch(*sweep, check=False, metric="score")
    assert sorted(project.column("state")) == ["done", "done", "failed", "failed"]
    assert "ValueError: '$TOKEN' and $PIN were refused" in project.column("error")

    (out := tmp_path / "out").mkdir()
    files = [f"--{kind}={out}/report.{kind}" for kind in ("html", "csv", "latex")]
    report = project.hucc("report", "--json", *files)
    assert len({row["config"]["key"] for row in json.loads(report.stdout)}) == 2
    (out / "printed").write_text(said.stdout + said.stderr + report.stdout + report.stderr)
    (out / "status").write_text(json.dumps(project.status()))
    assert not files_with([TOKEN, OTHER, str(PIN)], project.sweep, out)

    # A retry needs no variables, and the command finds its runs with another user key.
    (project.folder / "fault-1").unlink()
    env = project.env
    project.env = {k: v for k, v in env.items() if k not in ("TOKEN", "OTHER", "PIN")}
    project.hucc("retry")
    assert results(project) == [
        RESOLVED | {"x": x, "key": key, "header": f"Bearer {key}"}
        for x in (0, 1)
        for key in (TOKEN, OTHER)
    ]
    project.env = env | {"XDG_STATE_HOME": str(tmp_path / "laptop")}
    assert "4 already done" in project.launch(*sweep, metric="score").stdout
    project.env["OTHER"] = "a third value"
    assert "2 already done, 2 new" in project.launch(*sweep, dry_run=True).stdout


def test_the_files_that_hydra_writes_are_private(project):
    config = {"key": "${env:TOKEN}", "hydra": {"job": {"env_copy": ["OTHER"]}}}
    before = "import logging; OmegaConf.register_new_resolver('env', lambda n: os.environ[n])"
    write_app(project, "logging.info(cfg.key + os.environ['OTHER'])", repr(config), before)
    project.launch("hydra/sweeper=basic")
    assert OTHER in (project.sweep / "multirun.yaml").read_text()
    assert TOKEN + OTHER in next(project.sweep.glob("*/app.log")).read_text()
    assert not files_with([TOKEN, OTHER], project.sweep)


def test_runs_are_not_repeated_when_the_key_is_lost(project, tmp_path):
    project.launch()
    (key := project.sweep / ".hucc" / "key").unlink()
    assert "1 already done, 1 new" in project.launch("x=0,1").stdout  # the user's key is the same
    key.unlink()
    project.env["XDG_STATE_HOME"] = str(tmp_path / "laptop")
    assert f"{key} is missing" in project.launch("x=0,1,2", check=False).stderr
    assert project.column("state") == ["done", "done"]


def test_an_id_cannot_be_computed_from_a_guess(project, tmp_path):
    def planned_id(state):
        project.env["XDG_STATE_HOME"] = str(tmp_path / state)
        return project.launch("hydra/sweeper=hucc", dry_run=True).stdout.splitlines()[1].split()[0]

    assert planned_id("mine") == planned_id("mine") != planned_id("theirs")
    assert (tmp_path / "mine" / "hucc" / "key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("sweeper", ["basic", "hucc"])
def test_the_sweepers_params_keep_their_interpolations(project, sweeper):
    params = {"key": "${oc.env:TOKEN},${oc.env:OTHER}", "pin": "${oc.env:PIN},5"}
    write_app(project, BODY, repr(CONFIG | {"hydra": {"sweeper": {"params": params}}}))
    project.launch(f"hydra/sweeper={sweeper}")
    found = [(run["key"], run["pin"]) for run in results(project)]
    assert found == [(key, pin) for key in (TOKEN, OTHER) for pin in (PIN, 5)]
    assert not files_with([TOKEN, OTHER, str(PIN)], project.sweep)
    project.env["PIN"] = "1,2"
    refused = project.launch(f"hydra/sweeper={sweeper}", check=False)
    assert "hydra.sweeper.params.pin: every report would show" in refused.stderr


@pytest.mark.slow
def test_a_search_and_its_winners_command_show_no_value(project, tmp_path):
    write_app(
        project, "return cfg.x + (cfg.key == os.environ['OTHER'])", repr(CONFIG | {"seed": 0})
    )
    space = "x=0,1", "key=${oc.env:TOKEN},${oc.env:OTHER}", "seed=0,1"
    keys = {"warm_start": "true", "maximize": "true"}
    project.launch("hydra/sweeper=hucc", "hydra.sweeper.confirm=2", *space, **keys)
    report = project.hucc("report", f"--html={tmp_path}/report.html").stdout
    assert "key=${oc.env:OTHER}" in report.replace("\\", "")
    assert OTHER not in report
    assert not files_with([TOKEN, OTHER], project.sweep, tmp_path / "report.html")


class Explodes:
    def __reduce__(self):
        return pytest.fail, ("a report has executed a pickle",)


def released_run(sweep, overrides=(), error=None):
    """A run of CONFIG, as the release without .secrets.yaml wrote it."""
    flat = json.dumps(RESOLVED, sort_keys=True)
    run = RunFolder(sweep / hashlib.sha256(flat.encode()).hexdigest()[:12])
    (templates := sweep / ".hucc" / "templates").mkdir(parents=True)
    template = OmegaConf.create(CONFIG | {"hydra": {"job": {"name": "app"}}})
    (templates / "t.pickle").write_bytes(config_files.dumps(template))
    run.path.mkdir()
    run.write_config(RESOLVED)
    texts = {(key,): (CONFIG[key], RESOLVED[key]) for key in list(CONFIG)[1:]}
    lazy = {
        "texts": texts,
        "drawn": {"a": Explodes()},
        "variables": {"TOKEN": TOKEN, "NOT_SET": None},
    }
    run.interpolations.write_bytes(pickle.dumps(lazy))
    fields = {"format": 1, "state": "done", "overrides": list(overrides), "error": error}
    (run.path / "run.json").write_text(json.dumps(fields | {"template": "t.pickle", "number": 0}))
    return run


@pytest.mark.parametrize("lost", ["nothing", "interpolations.pickle", "../.hucc"])
def test_a_report_of_a_released_run_hides_what_the_folder_shows_to_be_secret(tmp_path, lost):
    folder = released_run(tmp_path / "sweep", error=f"401 for {TOKEN}")
    if (path := folder.path / lost).exists():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    run = Run(RunStatus(folder))
    assert run.settings == folder.shown_settings()
    assert run.settings["x"] == 0
    assert run.settings["hosts"] == ["public", {"login": run.settings["key"]}]
    assert TOKEN not in repr(run.settings)
    assert str(PIN) not in repr(run.settings)
    assert run.status.error == "401 for $TOKEN"


def test_a_released_run_is_not_run_again(project):
    folder = released_run(project.sweep)
    folder.interpolations.unlink()
    assert "1 already done" in project.launch("hydra/sweeper=hucc").stdout
    assert "attempts" not in record(folder.path)
