"""The checks of hucc itself that `hucc doctor` runs on a node."""

from hucc_launch.common.errors import one_line
from hucc_launch.common.machine import job_has_gpus


def check_node() -> list[tuple[str, bool | None, str]]:
    """Returns the name of each check, whether it passed (None if not tried), and a detail."""
    try:
        import torch

        from hucc import _native
    except ImportError as error:
        remedy = "Load hucc's environment with `setup` or `python` in the profile."
        return [("package", False, f"{one_line(error)}. {remedy}")]
    kernels = _native.instruction_sets()[0]
    package = "package", True, f"the compiled core ({kernels}), and torch {torch.__version__}"
    if torch.cuda.is_available():
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return [package, ("GPU", True, ", ".join(names))]
    if job_has_gpus():
        remedy = "Install a CUDA build that suits the node's driver. Apptainer needs --nv."
        return [package, ("GPU", False, f"the job has a GPU, but torch finds no CUDA. {remedy}")]
    return [package, ("GPU", None, "no GPU was requested. Try: hucc doctor gres=gpu:1")]
