"""Builds the batch script.

submitit writes the header, so each key means the same as in Hydra's submitit launcher, and
`submitit.JobEnvironment` works in a run.
"""

import itertools
import shlex
import sys
from pathlib import Path
from typing import Any

from hucc_launch.jobs.array import JOB_MODULE, MAX_KILLS
from hucc_launch.jobs.snapshot import BOOT
from hucc_launch.options import Options
from hucc_launch.slurm.flags import option_flags
from hucc_launch.slurm.setup import checked_setup
from hucc_launch.slurm.submitit_private import sbatch_script

NOT_REQUEUED = "hucc: SLURM would not requeue this job"
# SLURM checks time limits this often, so its warning signal can arrive this much too early.
_SLURM_TICK_S = 30

_START = """\
echo "hucc: starting on $(hostname)"
rm -f {array}/"$SLURM_ARRAY_TASK_ID".requeue"""
# The script requeues the job, not Python, because a container may lack SLURM's commands.
_BODY = """\
trap : TERM USR2  # these signals are for the runs, and this script must outlive the runs
# Not SLURM_JOB_ID, which in the last task names the whole array.
job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
cd {cwd} || exit 1
marker={array}/$SLURM_ARRAY_TASK_ID.requeue
# The runs get what `setup` has exported, even under --export=NONE.
export SLURM_EXPORT_ENV=ALL
# One run's lack of memory must not end the other runs of its job.
export SLURM_OOM_KILL_STEP=0
[ -z "${{SLURM_CPUS_PER_TASK:-}}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
for _ in $(seq 0 {retries}); do
    left=$(timeout 20 squeue -h -j "$job" -o %L) || true
    code=0
    {srun} {python} {job} \\
        "$SLURM_ARRAY_TASK_ID" "$left" {array} || code=$?
    [ $code = 137 ] || break  # the supervisor itself was killed
done
echo "hucc: the job's step ended with code $code"

# The marker means that runs have saved and should continue. An exit code would not do, because
# srun exits with 1 after any out-of-memory kill. 140 and 143 mean that a signal came before the
# runs began.
if [ -e "$marker" ] || [[ $code =~ ^(140|143)$ ]]; then
    # A cancelled job is not RUNNING.
    case $(squeue -h -j "$job" -o %T/%r || echo silent) in
        RUNNING/* | */TimeLimit) scontrol requeue "$job" || echo {not_requeued} ;;
        silent) echo {not_requeued}
    esac
fi
exit $code"""


def batch_script(options: Options, array: Path, snapshot: Path, cwd: str, search: bool) -> str:
    body = _BODY.format(
        cwd=shlex.quote(cwd),
        retries=max(options.max_retries, MAX_KILLS if search else 0),
        srun=shlex.join(["srun", "--unbuffered", *(options.srun_args or ())]),
        python=options.python or shlex.quote(sys.executable),
        job=shlex.join([str(snapshot / BOOT), JOB_MODULE]),
        array=shlex.quote(str(array)),
        not_requeued=shlex.quote(NOT_REQUEUED),
    )
    flags = option_flags(options) | {"output": str(array).replace("%", "%%") + "/%a.log"}
    early = int(options.warning_s) - _SLURM_TICK_S
    flags = {name: _text(value) for name, value in flags.items()}
    # sbatch reads the #SBATCH lines of `setup` only if they come before any command.
    lines = "\n".join(options.setup or ()).split("\n")
    setup = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
    setup.append(_START.format(array=shlex.quote(str(array))))
    if options.setup:
        setup.append(checked_setup(options.setup))
    text = sbatch_script(body, array, flags, early, setup)
    # The supervisor also tracks the time limit, and only its timer is exact enough for a short job.
    return text if early > 0 else text.replace(f"#SBATCH --signal=USR2@{early}\n", "")


def _text(value: Any) -> Any:
    """Makes a value safe for an #SBATCH line.

    submitit quotes the value, but a line break would end the line, and sbatch interprets
    backslashes even within quotes.
    """
    if not isinstance(value, str):
        return value
    return " ".join(value.splitlines()).replace("\\", "\\\\")
