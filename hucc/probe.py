"""What `hucc doctor` runs on a node."""

from omegaconf import DictConfig

from hucc_launch.doctor import Finding, await_signal
from hucc_launch.errors import one_line
from hucc_launch.running.machine import job_has_gpus


def probe(_: DictConfig) -> list[Finding]:
    return [*_check_package(), await_signal()]


def _check_package() -> list[Finding]:
    try:
        import torch

        from hucc import _native
    except ImportError as error:
        remedy = "Load its environment with `setup` or `python` in the profile."
        return [Finding("package", False, f"{one_line(error)}. {remedy}")]
    kernels = _native.instruction_sets()[0]
    package = Finding(
        "package", True, f"the compiled core ({kernels}), and torch {torch.__version__}"
    )
    if torch.cuda.is_available():
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return [package, Finding("GPU", True, ", ".join(names))]
    if job_has_gpus():
        remedy = "Install a CUDA build that suits the node's driver. Apptainer needs --nv."
        return [
            package,
            Finding("GPU", False, f"the job has one, but torch finds no CUDA. {remedy}"),
        ]
    return [package, Finding("GPU", None, "none was asked for. Try: hucc doctor gres=gpu:1")]
