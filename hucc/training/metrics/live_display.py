"""A progress bar and the latest metrics, redrawn in place."""

from collections.abc import Callable, Mapping

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from hucc_launch.common.text import number


def live_display(
    max_steps: int, unit: str, read: Callable[[], tuple[int, Mapping[str, float]]]
) -> Live | None:
    """Returns None unless the output can be redrawn. `read` returns the step and the metrics."""
    console = Console()
    if not (console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)):
        return None
    counts = TextColumn(f"{{task.completed:,}} / {max_steps:,} {unit}")
    bar = Progress(BarColumn(), counts, TimeRemainingColumn(), console=console)
    task = bar.add_task("", total=max_steps)

    def render() -> Group:
        step, values = read()
        bar.update(task, completed=step)
        table = Table.grid(padding=(0, 2))
        cells = [(name, number(value)) for name, value in sorted(values.items())]
        half = (len(cells) + 1) // 2
        for _ in range(2):
            table.add_column(style="cyan")
            table.add_column(justify="right", min_width=9)
        for left, right in zip(cells[:half], [*cells[half:], ("", "")], strict=False):
            table.add_row(*left, *right)
        return Group(bar, table)

    return Live(console=console, get_renderable=render, refresh_per_second=4)
