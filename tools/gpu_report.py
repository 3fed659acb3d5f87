"""Turns the results of `make gpu-check` into verdicts and a Markdown table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

# The keys are those that benchmarks/gpu_case.py writes.
_RATES = {
    "learner_updates_per_s": "Updates/s, learner alone",
    "captured_updates_per_s": "The same, captured",
    "actor_steps_per_s": "Steps/s, actors alone",
    "training_updates_per_s": "Updates/s, training",
    "training_steps_per_s": "Steps/s, training",
}
# Matches the skip reason of a test that needs more than one GPU.
_NEEDS_TWO_GPUS = re.compile(r"\b(two|2|second) (GPU|CUDA device)", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """The result of one step."""

    step: str
    passed: bool
    seconds: float
    note: str
    rates: Mapping[str, float] = field(default_factory=dict)


def judge_tests(junit_file: Path, gpus: int) -> tuple[bool, str]:
    """Returns whether a run of pytest counts as a pass, and a summary of it.

    Args:
        junit_file: What `pytest --junitxml` wrote.
        gpus: How many GPUs the tests had. With none, as in a rehearsal, any test may be skipped.
            With one, only tests that need two may be skipped.
    """
    passed, excused = 0, 0
    problems: dict[str, list[str]] = {"failed": [], "must not be skipped": []}
    for case in ElementTree.parse(junit_file).iter("testcase"):
        name, skip = case.get("name", ""), case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            problems["failed"].append(name)
        elif skip is None:
            passed += 1
        elif gpus == 0 or (gpus == 1 and _NEEDS_TWO_GPUS.search(skip.get("message", ""))):
            excused += 1
        else:
            problems["must not be skipped"].append(name)
    parts = [f"{passed} passed"]
    if excused:
        parts.append(f"{excused} skipped for lack of a {'second ' if gpus else ''}GPU")
    for label, names in problems.items():
        if names:
            shown = [*names[:3], "..."] if len(names) > 3 else names
            parts.append(f"{len(names)} {label} ({', '.join(shown)})")
    return passed > 0 and not any(problems.values()), ", ".join(parts) + "."


def render(title: str, machine: str, rows: Sequence[Row], steps: int, seconds: float) -> str:
    """Returns the report as Markdown.

    Args:
        title: The heading.
        machine: A line that describes the hardware and the versions.
        rows: The steps that have ended so far.
        steps: How many steps the whole check has.
        seconds: The time since the check started.
    """
    header = ["Step", "Result", "Seconds", *_RATES.values(), "Note"]
    table = [header, ["---", "---", *["--:"] * (1 + len(_RATES)), "---"]]
    for row in rows:
        rates = [_format_rate(row.rates[key]) if key in row.rates else "" for key in _RATES]
        note = " ".join(row.note.split()).replace("|", r"\|")
        table.append(
            [row.step, "pass" if row.passed else "FAIL", f"{row.seconds:.0f}", *rates, note]
        )
    passed = sum(row.passed for row in rows)
    verdict = "INCOMPLETE" if len(rows) < steps else "PASS" if passed == steps else "FAIL"
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    summary = f"**{verdict}**: {passed} of {steps} steps passed, in {seconds:.0f} s."
    return "\n".join([f"# {title}", "", machine, "", *lines, "", summary, ""])


def _format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"
