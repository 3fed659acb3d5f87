"""The batch script. submitit writes its header, so each key means what it does in the stock
launcher, and `submitit.JobEnvironment` works in a run."""

import math
import shlex
import sys
from pathlib import Path
from typing import Any

from hucc_launch.errors import LaunchError
from hucc_launch.jobs import REQUEUE_CODE
from hucc_launch.options import Options
from hucc_launch.planning.snapshot import BOOT

NOT_REQUEUED = "hucc: SLURM would not requeue this job"
# SLURM looks at time limits this often, so its warning can come this much before it is due.
_SLURM_TICK_S = 30
_AS_THEY_ARE = (
    "nodes cpus_per_task cpus_per_gpu gpus_per_node gpus_per_task gres mem_per_cpu mem_per_gpu "
    "account partition qos constraint exclude comment"
)

# The requeue is here, and not in Python, as a container may have no SLURM commands.
_BODY = """\
trap : TERM USR2  # these are for the runs, which we must outlive
# Not SLURM_JOB_ID, which in the last task names the whole array.
job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
echo "hucc: starting on $(hostname)"
cd {cwd} || exit 1
[ -z "${{SLURM_CPUS_PER_TASK:-}}" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
for _ in $(seq 0 {retries}); do
    left=$(timeout 20 squeue -h -j "$job" -o %L) || true
    code=0
    {srun} {python} {boot} hucc_launch.running.job slurm \\
        {array} "$SLURM_ARRAY_TASK_ID" "$left" || code=$?
    [ $code = 137 ] || break  # the supervisor itself was killed
done
echo "hucc: the job's step ended with code $code"

# The runs are saved, or the signal came before they began. A cancelled job is not RUNNING.
case $code in {requeue} | 140 | 143)
    case $(squeue -h -j "$job" -o %T/%r || echo silent) in
        RUNNING/* | */TimeLimit) scontrol requeue "$job" || echo {not_requeued} ;;
        silent) echo {not_requeued}
    esac
esac
exit $code"""


def batch_script(options: Options, array: Path, snapshot: Path, cwd: str) -> str:
    from submitit.slurm import slurm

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
    header: dict[str, Any] = {name: _text(getattr(options, name)) for name in _AS_THEY_ARE.split()}
    header |= {"job_name": _text(options.name), "wckey": None}
    extra = {"requeue": True} | {
        _flag(k): _text(v) for k, v in options.additional_parameters.items()
    }
    extra |= {"output": _text(str(array).replace("%", "%%") + "/%a.log")}
    if "no-requeue" in extra:
        del extra["requeue"]
    text: str = slurm._make_sbatch_string(
        command=body,
        folder=array,
        time=math.ceil(options.timeout_min),
        ntasks_per_node=options.tasks_per_node,
        mem=None if options.mem_gb is None else f"{math.ceil(options.mem_gb * 1024)}M",
        signal_delay_s=(early := int(options.warning_s) - _SLURM_TICK_S),
        setup=options.setup,
        stderr_to_stdout=True,
        use_srun=False,
        additional_parameters={name: value for name, value in extra.items() if value is not False},
        **header,
    )
    # A job keeps time itself as well, and that alone is exact enough for a short one.
    return text if early > 0 else text.replace(f"#SBATCH --signal=USR2@{early}\n", "")


def _flag(name: str) -> str:
    flag = name.replace("_", "-")
    if not flag.replace("-", "").isalnum() or flag == "array":
        raise LaunchError(f"hydra.launcher.additional_parameters: cannot pass {name!r} to sbatch.")
    return flag


def _text(value: Any) -> Any:
    """submitit quotes a value, but a line break would end the comment that it is in, and sbatch
    reads backslashes even within quotes."""
    if not isinstance(value, str):
        return value
    return " ".join(value.splitlines()).replace("\\", "\\\\")
