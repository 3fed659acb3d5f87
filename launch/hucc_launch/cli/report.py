import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hucc_launch.cli.parser import Parser
from hucc_launch.common.errors import LaunchError
from hucc_launch.common.text import PROGRAM, printable
from hucc_launch.remote.fetching import local_copy
from hucc_launch.results.bands import KINDS
from hucc_launch.results.exports import aggregate_rows, result_rows, write_csv
from hucc_launch.results.latex import latex_table
from hucc_launch.results.methods import Methods, Source
from hucc_launch.results.report import Report, scoring_for
from hucc_launch.results.sweep_view import SweepView
from hucc_launch.results.verdicts import cautions


def main(arguments: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.last < 1:
        parser.error("--last should be at least 1")
    if options.width is not None and not 1.5 <= options.width <= 50:
        parser.error("--width should be from 1.5 to 50 inches, such as 3.25 for one column")
    task = "" if options.task == "none" else options.task
    sources = list(map(Source.parse, options.dirs))
    if options.by and any(each.name for each in sources):
        parser.error("name the methods either with NAME=DIR or with --by")
    view = SweepView(*(local_copy(each.folder) for each in sources), task=task, pool=options.pool)
    view.refresh()
    methods, is_race = None, all(run.path in view.race_names for run in view.runs)
    if is_race or any(each.name or each.conditions for each in sources):
        methods = Methods.named(view, sources)
        view = view.part([run for runs in methods.runs.values() for run in runs])
    if options.by:
        methods = Methods.by(view, options.by)
    scoring = scoring_for(view, options.metric, options.maximize)
    scoring = scoring._replace(last=options.last, is_area=options.auc)
    report = Report(view, scoring, options.scale, methods)
    if options.json:
        _print_json(report, is_aggregate=bool(options.task or options.scale))
    else:
        print(report.as_text())
    if options.json and report.assumption:
        print(printable(f"note: {report.assumption}"), file=sys.stderr)
    if options.json and any(config.doubt for config in view.configs):
        print(printable(f"warning: {' '.join(report.verdict.lines)}"), file=sys.stderr)
    for line in cautions(view):
        print(printable(f"warning: {line}"), file=sys.stderr if options.json else sys.stdout)
    try:
        for path in _write_files(report, options):
            print(f"Wrote {path}", file=sys.stderr)
    except OSError as error:
        raise LaunchError(f"cannot write {error.filename}: {error.strerror}.") from None


def _parser() -> Parser:
    parser = Parser(
        prog=f"{PROGRAM} report",
        description="Ranks configs by their mean score over seeds, with a 95% interval and a test "
        "against the best. Each task gets its own ranking, and the tasks are aggregated.",
    )
    add = parser.add_argument
    folders = "sweep or run folders. NAME= makes one a method, and ::KEY=VALUE takes a part of it"
    add("dirs", nargs="+", metavar="[NAME=]DIR", help=folders)
    add("--by", metavar="KEY", help="compares this key's values as methods, each by its winner")
    add("--metric", metavar="NAME", help="scores this metric, in place of the runs' objective")
    curve = parser.add_mutually_exclusive_group().add_argument
    curve("--last", type=int, default=1, metavar="N", help="averages the metric's last N values")
    curve("--auc", action="store_true", help="takes the area under its curve, per step")
    aim = parser.add_mutually_exclusive_group().add_argument
    aim("--maximize", action="store_true", default=None, help="ranks higher scores first")
    aim("--minimize", action="store_false", dest="maximize", help="ranks lower scores first")
    add("--task", metavar="KEY", help="the key that chooses the task, or none (default: by name)")
    add("--scale", type=Path, metavar="FILE", help="a CSV of task,low,high, to normalise scores")
    add("--pool", action="store_true", help="averages seeds of other code, or of earlier budgets")
    add("--json", action="store_true", help="prints JSON, best first; with --task, aggregated")
    add("--csv", type=Path, metavar="FILE", help="also writes every config's row as CSV")
    add("--html", type=Path, metavar="FILE", help="writes a page with the tables and the figures")
    add("--latex", type=Path, metavar="FILE", help="writes a LaTeX table")
    add("--figures", type=Path, metavar="FOLDER", help="writes each figure there, as PDF and SVG")
    add("--width", type=float, metavar="INCHES", help="of the figures and the LaTeX table")
    add("--band", choices=KINDS, default="ci", help="95%% interval (default), std. error or range")
    return parser


def _print_json(report: Report, is_aggregate: bool) -> None:
    if is_aggregate and report.overall:
        rows = aggregate_rows(report)
        for note in report.overall.notes:
            print(printable(f"note: {note}"), file=sys.stderr)
    else:
        rows = list(result_rows(report))
    print(json.dumps(rows, default=str))


def _write_files(report: Report, options: argparse.Namespace) -> Iterator[Path]:
    if options.csv:
        write_csv(report, options.csv)
        yield options.csv
    if options.latex:
        options.latex.write_text(latex_table(report, options.width), encoding="utf-8")
        yield options.latex
    if not (options.html or options.figures):
        return
    from hucc_launch.results import drawing, figures, markup  # matplotlib is slow to import

    described = figures.all_figures(report, options.band)
    if options.html:
        drawings = [(each, drawing.as_svg(each, options.width)) for each in described]
        options.html.write_text(markup.report_page(report, drawings), encoding="utf-8")
        yield options.html
    if options.figures:
        options.figures.mkdir(parents=True, exist_ok=True)
        for figure in described:
            yield from drawing.save(figure, options.figures, options.width)
