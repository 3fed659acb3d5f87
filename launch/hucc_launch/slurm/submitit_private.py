"""The launcher's only use of submitit's private API.

submitit's public executor would also submit the script, and run a pickled call in it. Only its
script writer is wanted, so that `submitit.JobEnvironment` works in a run and values are quoted as
in Hydra's stock launcher.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def sbatch_script(
    body: str,
    folder: Path,
    flags: Mapping[str, Any],
    signal_delay_s: int,
    setup: Sequence[str] | None,
) -> str:
    """Returns a batch script with these sbatch flags that runs `setup` and then `body`."""
    from submitit.slurm import slurm

    without_defaults: dict[str, Any] = {"job_name": None, "wckey": None}
    return slurm._make_sbatch_string(
        command=body,
        folder=folder,
        signal_delay_s=signal_delay_s,
        setup=None if setup is None else list(setup),
        stderr_to_stdout=True,
        use_srun=False,
        additional_parameters=dict(flags),
        **without_defaults,
    )
