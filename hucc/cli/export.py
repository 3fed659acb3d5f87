import textwrap
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from hucc_launch.cli.parser import Parser
from hucc_launch.common.text import size


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="hucc export",
        description="Writes a run's greedy policy, with its wrappers, for other programs.",
        epilog="example: hucc export outputs/cartpole --onnx cartpole.onnx",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or a checkpoint file")
    parser.add_argument(
        "--onnx", type=Path, required=True, metavar="FILE", help="the ONNX model to write"
    )
    parser.add_argument(
        "--without-gym-wrappers",
        action="store_true",
        help="leaves the Gymnasium wrappers of env.wrappers to the program that runs the model",
    )
    options = parser.parse_args(arguments)

    import torch

    from hucc.evaluation.policy import load_trained
    from hucc.tools.onnx_export.export import export_onnx
    from hucc.tools.onnx_export.gym_wrappers import refuse_gym_wrappers

    torch.set_num_threads(1)
    trained = load_trained(options.run, "cpu")
    if not options.without_gym_wrappers:
        refuse_gym_wrappers(trained.config.env)
    arrays = export_onnx(trained, options.onnx)
    print(
        f"{options.onnx}: the policy at step {trained.step:,}, {size(options.onnx.stat().st_size)}"
    )
    print(textwrap.indent(tabulate(arrays, tablefmt="plain", disable_numparse=True), "  "))
    if any(name.startswith("state.") for _, name, _ in arrays):
        print("Start each episode with zeros for state.*, and pass next_state.* to the next step.")
