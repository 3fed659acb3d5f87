from collections.abc import Sequence

from hucc.hydra_ext.composition import quote_text
from hucc.hydra_ext.patches import patched_hydra
from hucc.tools.probe import check_node
from hucc_launch.cli import doctor


def main(arguments: Sequence[str]) -> None:
    with patched_hydra():
        doctor.main([quote_text(argument) for argument in arguments], check_node)
