import enum
import itertools
from dataclasses import dataclass, field

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from projects import wanted

from hucc import _native
from hucc.config import parse_config
from hucc.core.errors import ConfigError
from hucc.hydra_ext.composition import isolated_hydra
from hucc_launch.common.errors import LaunchError
from hucc_launch.jobs.snapshot import Snapshot, changed_code
from hucc_launch.jobs.sources import Sources
from hucc_launch.options import Options, Profile
from hucc_launch.planning.composer import Composer


def composer(name, *overrides):
    master = hydra.compose(name, list(overrides), return_hydra_config=True)
    return Composer(GlobalHydra.instance().config_loader(), master)


@pytest.mark.slow
def test_patched_configs_equal_hydras_own():
    axes = [
        ["optim=adam", "optim=rmsprop"],
        ["optim.lr=1e-3", "optim.lr=${agent.epsilon}"],
        ["agent.epsilon=0.1", "agent.epsilon=0.2"],
        ["model.hidden=[3]", "model.hidden.1=7", "+model.q={hidden:[1]}"],
        ["+note='a, b'", "~eval.interval"],
    ]
    with isolated_hydra():
        ours = composer("config")
        for overrides in itertools.islice(itertools.product(*axes), 0, None, 3):
            theirs = OmegaConf.to_container(hydra.compose("config", list(overrides)), resolve=True)
            assert ours.compose(overrides).config == theirs


def test_hydra_composes_once_for_each_combination_of_groups():
    with isolated_hydra():
        ours = composer("config")
        batch = itertools.product(["optim=adam", "optim=rmsprop"], [f"seed={s}" for s in range(50)])
        assert len({ours.compose(overrides).template for overrides in batch}) == 2


class Colour(enum.Enum):
    RED, BLUE = 1, 2


@dataclass
class Typed:
    rate: float = 0.5
    colour: Colour = Colour.RED
    out: str = "${hydra:runtime.output_dir}/x"
    name: str = "run-${now:%S}"
    sizes: list[int] = field(default_factory=lambda: [1])


def test_a_schema_still_converts_and_checks_patched_values():
    ConfigStore.instance().store("typed", Typed)
    with isolated_hydra():
        ours = composer("typed")
        ours.compose(["rate=0.1", "colour=RED"])
        composed = ours.compose(["rate=3", "colour=BLUE"])
        assert (repr(composed.config["rate"]), composed.config["colour"]) == ("3.0", "BLUE")
        assert composed.config["out"] == "${hydra:runtime.output_dir}/x"  # for the job to resolve
        assert composed.template.timestamped == ["name"]
        with pytest.raises(LaunchError, match="'fast'"):
            ours.compose(["rate=fast", "colour=BLUE"])


def test_an_id_follows_the_resolved_config_less_budgets_and_resources():
    same = ["", "seed=0", "max_steps=5 device=cpu", "log.interval=7 replay.capacity=1e5"]
    other = ["seed=1", "agent.gamma=0.9", "actors.threads=2", "replay=uniform", "eval.episodes=3"]
    ids = [run.id for run in wanted(*same, *other)]
    assert len(set(ids[: len(same)])) == 1
    assert len(set(ids)) == 1 + len(other)


@pytest.mark.parametrize("bad", ["agent.gamma=2", "env=gym env.id=Nothing-v0", "agent.gama=1"])
def test_one_bad_config_refuses_them_all(bad):
    with pytest.raises(LaunchError, match=f"That is the run {bad}. Nothing was submitted"):
        wanted("seed=0", bad)


def test_a_profile_fills_what_the_command_leaves_alone(tmp_path, monkeypatch):
    profile = tmp_path / "profile.yaml"
    text = "account: 42\r\npartition: slow\r\nqos: low\r\ntimeout_min: 9\r\nsetup: cd ${HOME}\r\n"
    profile.write_text("\ufeff" + text)
    monkeypatch.setenv("HUCC_PROFILE", str(profile))
    given = [f"hydra.launcher.{each}" for each in ("partition=fast", "qos=null")]
    options = wanted("", launcher=["hydra/launcher=slurm", *given])[0].options
    assert (options.account, options.partition, options.qos) == ("42", "fast", None)
    assert (options.timeout_min, options.setup) == (9, ["cd ${HOME}"])
    profile.write_text("partiton: slow")
    with pytest.raises(LaunchError, match=r"profile.yaml: partiton is not a key. Did you mean"):
        Profile.load().fill(Options(), set())


def test_a_profile_has_no_numbers_to_the_base_8_or_60(tmp_path, monkeypatch):
    monkeypatch.setenv("HUCC_PROFILE", str(profile := tmp_path / "profile.yaml"))
    profile.write_text("account: 0123\ntimeout_min: 060\nadditional_parameters: {time-min: 1:30}")
    options = Profile.load().fill(Options(), set())
    assert (options.account, options.timeout_min) == ("0123", 60)
    assert options.additional_parameters == {"time-min": "1:30"}
    profile.write_text("timeout_min: 12:00:00")
    with pytest.raises(LaunchError, match=r"timeout_min: .*12:00:00"):
        Profile.load().fill(Options(), set())


@pytest.mark.parametrize(("minutes", "seconds"), [(1, 6), (10, 60), (600, 120)])
def test_the_default_warning_is_at_most_a_tenth_of_the_limit(minutes, seconds):
    assert Options(timeout_min=minutes).warning_s == seconds


def test_a_snapshot_copies_code_leaves_data_and_has_a_cap(tmp_path):
    root = tmp_path / "project"
    code = ["main.py", "pkg/__init__.py", "pkg/robot.xml", "src/space/deep.py"]
    rest = ["data/a.bin", "pkg/weights.pt", "results/0/run.json", "results/0/copy.py"]
    rest += ["env/pyvenv.cfg", "env/lib.py", ".git/hook.py", "old/big.py"]
    for name in (*code, *rest):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x" * (2_000_000 if "big" in name else 1))
    (root / "pkg" / "loop").symlink_to(root)

    with pytest.raises(LaunchError, match=r"the cap is 1 MB. Most is in \S+/old \(2.0 MB\)"):
        Snapshot(Sources([str(root)], {}, None, []), max_mb=1)
    sources = Sources([str(root)], {}, None, exclude=["old"])
    first = Snapshot(sources, max_mb=1)
    first.write(tmp_path / "code")
    assert not any(path.is_symlink() for path in (tmp_path / "code").rglob("*"))
    frozen = tmp_path / "code" / first.name / f"tree{root}"
    assert {f"tree{root}/{name}" for name in code} == first.manifest["files"].keys() - {
        "sitecustomize.py"
    }

    (root / "data" / "a.bin").write_text("changed")
    assert Snapshot(sources, 1).name == first.name
    (root / "main.py").write_text("changed")
    assert changed_code(first.manifest, Snapshot(sources, 1).manifest) == ["main.py"]
    assert (frozen / "main.py").read_text() == "x"


def test_text_data_beside_the_code_is_named_and_not_frozen(tmp_path, monkeypatch):
    (tmp_path / "main.py").touch()
    for number in range(600):
        (folder := tmp_path / "annotations" / str(number % 6)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.xml").touch()
    sources = Sources([str(tmp_path)], {}, None, [])
    snapshot = Snapshot(sources, 1)
    assert snapshot.files == 2  # with the file that starts a job
    assert f"{tmp_path}/annotations has 600 text files" in snapshot.notes[0]

    monkeypatch.setattr("hucc_launch.jobs.snapshot._MAX_FILES", 100)
    for number in range(6):
        (tmp_path / "annotations" / str(number) / "__init__.py").touch()
    with pytest.raises(LaunchError, match=f"has 608 files.* in {tmp_path}/annotations. Exclude"):
        Snapshot(sources, 1)


GROWING = {f"a{i}": f"${{a{i - 1}}}" * 10 for i in range(1, 10)}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"a": "${b}", "b": "${a}"}, "a: .* in a circle"),
        ({"a": "x${oc.select:b}", "b": "y${oc.select:a}"}, "a: .* in a circle"),
        ({"a": {"b": "${a}"}}, "a.b: .* in a circle"),
        ({"a0": "x" * 10} | GROWING, r"a\d: .* too much"),
        ({"a0": [0]} | {k: [v[:5]] * 10 for k, v in GROWING.items()}, r"a\d: .* too much"),
    ],
)
def test_cycles_and_explosive_interpolations_are_refused_by_key(config, message):
    ConfigStore.instance().store("endless", config)
    with isolated_hydra(), pytest.raises(LaunchError, match=message):
        composer("endless").compose([])
    with pytest.raises(ConfigError, match=message):
        parse_config(OmegaConf.create(config))


def test_the_compiled_module_is_among_what_is_frozen():
    files = Snapshot(Sources.of({"module": "hucc.cli.train"}, []), 100).manifest["files"]
    assert f"packages/hucc/{_native.__file__.rpartition('/')[2]}" in files
    assert "packages/hucc/conf/config.yaml" in files
