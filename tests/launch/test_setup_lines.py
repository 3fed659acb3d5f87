"""The profile's `setup` and `python`, in the real batch script under bash."""

import json
import os
import sys

import pytest
from helpers import run

from hucc_launch.jobs.sweep import Sweep

# Like `module` and conda's scripts, these have commands that fail, and read unset variables.
TOOLS = """
grep -q absent /dev/null
activate() { false; echo "$NOT_SET" >/dev/null; [ "$1" = rl ] || { echo "No env $1"; return 3; }; }
"""


@pytest.fixture
def start(simulated, tmp_path):
    """Returns a function that runs a job's script, whose srun only runs its command."""
    (tmp_path / "tools.sh").write_text(TOOLS)
    (programs := tmp_path / "bin").mkdir()
    for name, text in {"srun": 'shift; exec "$@" </dev/null', "squeue": ""}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    env = {"PATH": f"{programs}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_ID": "0"}

    def start(**profile):
        (file := tmp_path / "config/hucc/profile.yaml").parent.mkdir(parents=True)
        file.write_text(json.dumps(profile))
        simulated.launch("x=1")
        (array,) = Sweep(simulated.sweep).arrays()
        (tmp_path / "slurm_script").write_text(array.script.read_text())
        done = run("bash", "-c", "bash ./slurm_script 2>&1", env=env, check=False)
        array.log(0).write_text(done.stdout)
        simulated.cluster.end(*simulated.cluster.live, "FAILED" if done.returncode else "COMPLETED")
        return done.stdout

    return start


@pytest.mark.parametrize(
    ("setup", "line", "ending"),
    [
        (["no_such_tool rl", "export A=1"], 1, "127: no_such_tool: command not found"),
        (["true && true", "", "test -d /no/data", "true"], 3, "1"),
        (["source tools.sh", "activate other", "true"], 2, "3: No env other"),
        (["source tools.sh\nactivate other && true\ntrue"], 2, "3: No env other"),
        (["if true; then", "false", "fi", "true"], 2, "1"),
        (["set -e", "source tools.sh"], 2, "1"),
    ],
)
def test_a_line_that_fails_ends_the_job_and_is_named(simulated, start, setup, line, ending):
    assert "launched" not in start(setup=setup, python="echo launched")
    node = os.uname().nodename
    error = f"the job did not start: line {line} of `setup` failed on {node} with code {ending}"
    assert (simulated.column("error"), simulated.column("cause")) == ([error], ["cluster"])


def test_what_a_shell_tolerates_by_design_is_no_failure(start):
    setup = [
        "source tools.sh && activate rl",
        "[ -f absent.sh ] && source absent.sh",
        "(( 0 > 1 )) && exit",
        "for place in absent .; do\n  cd $place && break\ndone",
        "# not: a && b",
        "activate other || true",
        "if false; then",
        "  true",
        "fi",
        "true &&",
        "  export A=$(awk 'BEGIN {\n x = 1 && 2\n print x }')",
        "cat <<END\nkept && whole\nEND",
    ]
    log = start(setup=setup, python="echo launched with $A")
    assert "kept && whole\nlaunched with 1 " in log


def test_sbatch_lines_in_setup_stay_in_the_header(simulated, start):
    start(setup=["#SBATCH --nice=5", "true"], python="true")
    script = Sweep(simulated.sweep).arrays()[0].script.read_text()
    assert "#SBATCH --nice=5" in script.partition("\necho ")[0]


@pytest.mark.parametrize("arguments", ["", '"$@"'])
def test_a_python_that_drops_arguments_is_named(simulated, start, arguments):
    start(python=f"bash -c 'true && {sys.executable} {arguments}'")
    assert "the launcher key `python` drops its arguments" in simulated.column("error")[0]
