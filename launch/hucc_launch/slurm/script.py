"""The batch script. submitit writes its header, so each key means what it does in the stock
launcher, and `submitit.JobEnvironment` works in a run."""

import shlex
import sys
from pathlib import Path
from typing import Any

from hucc_launch.folders.snapshot import BOOT
from hucc_launch.folders.sweep_folder import REQUEUE_CODE
from hucc_launch.options import Options
from hucc_launch.slurm.flags import option_flags
from hucc_launch.slurm.submitit_private import sbatch_script

NOT_REQUEUED = "hucc: SLURM would not requeue this job"
# SLURM looks at time limits this often, so its warning can come this much before it is due.
_SLURM_TICK_S = 30

# The requeue is here, and not in Python, as a container may have no SLURM commands.
_BODY = """\
trap : TERM USR2  # these are for the runs, which we must outlive
# Not SLURM_JOB_ID, which in the last task names the whole array.
job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
echo "hucc: starting on $(hostname)"
cd {cwd} || exit 1
marker={array}/$SLURM_ARRAY_TASK_ID.requeue
rm -f "$marker"
# The runs get what `setup` has exported, even under --export=NONE.
export SLURM_EXPORT_ENV=ALL
# One run's lack of memory must not end the other runs of its job.
export SLURM_OOM_KILL_STEP=0
[ -z "${{SLURM_CPUS_PER_TASK:-}}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
for _ in $(seq 0 {retries}); do
    left=$(timeout 20 squeue -h -j "$job" -o %L) || true
    code=0
    {srun} {python} {boot} hucc_launch.running.job slurm \\
        {array} "$SLURM_ARRAY_TASK_ID" "$left" || code=$?
    [ $code = 137 ] || break  # the supervisor itself was killed
done
echo "hucc: the job's step ended with code $code"

# The marker says that runs have saved and want to go on. The exit code cannot say that, as srun
# exits with 1 after any out-of-memory kill. 140 and 143 mean a signal before the runs began, and
# {requeue} comes from code that was frozen by a release which leaves no marker.
if [ -e "$marker" ] || [[ $code =~ ^({requeue}|140|143)$ ]]; then
    # A cancelled job is not RUNNING.
    case $(squeue -h -j "$job" -o %T/%r || echo silent) in
        RUNNING/* | */TimeLimit) scontrol requeue "$job" || echo {not_requeued} ;;
        silent) echo {not_requeued}
    esac
fi
exit $code"""


def batch_script(options: Options, array: Path, snapshot: Path, cwd: str) -> str:
    body = _BODY.format(
        cwd=shlex.quote(cwd),
        retries=options.max_retries,
        srun=shlex.join(["srun", "--unbuffered", *(options.srun_args or ())]),
        python=options.python or shlex.quote(sys.executable),
        boot=shlex.quote(str(snapshot / BOOT)),
        array=shlex.quote(str(array)),
        requeue=REQUEUE_CODE,
        not_requeued=shlex.quote(NOT_REQUEUED),
    )
    flags = option_flags(options) | {"output": str(array).replace("%", "%%") + "/%a.log"}
    early = int(options.warning_s) - _SLURM_TICK_S
    flags = {name: _text(value) for name, value in flags.items()}
    text = sbatch_script(body, array, flags, early, options.setup)
    # A job keeps time itself as well, and that alone is exact enough for a short one.
    return text if early > 0 else text.replace(f"#SBATCH --signal=USR2@{early}\n", "")


def _text(value: Any) -> Any:
    """submitit quotes a value, but a line break would end the comment that it is in, and sbatch
    reads backslashes even within quotes."""
    if not isinstance(value, str):
        return value
    return " ".join(value.splitlines()).replace("\\", "\\\\")
