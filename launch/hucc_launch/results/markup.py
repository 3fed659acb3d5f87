"""HTML for the report's file and the live page, with users' text escaped."""

import html
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from hucc_launch.common.text import printable
from hucc_launch.results.labels import short_values
from hucc_launch.results.panels import Figure
from hucc_launch.results.report import Report, Section, Table
from hucc_launch.results.verdicts import cautions

STYLE = """<style>
.hucc { color: #222 } .hucc .note { color: #666 } .hucc svg { max-width: 100%; height: auto }
.hucc h2 { margin: 1.4em 0 .2em; font-size: 1.15em }
.hucc p { margin: .3em 0; white-space: pre-wrap; overflow-wrap: anywhere }
.hucc .caution { background: #fff4d6; padding: .3em .6em }
.hucc table { border-collapse: collapse; margin: .5em 0 }
.hucc :is(th, td) { padding: 3px 8px; text-align: left; vertical-align: top; color: #222 }
.hucc tr { border-bottom: 1px solid #ddd }
</style>"""
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>{style}<style>
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }}
body {{ background: #fff }} table {{ font-size: 13px; display: block; overflow-x: auto }}
td {{ white-space: nowrap }} td i {{ display: inline-block; width: 20px; vertical-align: middle }}
</style>
<body class="hucc"><h1>{title}</h1>
{body}
</html>
"""


class Markup(str):
    """HTML that is already safe."""


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else html.escape(printable(text))


def paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{_escaped(line)}</p>' for line in lines)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Formats a table, leaving out the columns that are empty in every row."""
    columns = (map(_escaped, each) for each in zip(header, *rows, strict=True) if any(each[1:]))
    cells = list(zip(*columns, strict=True))
    return tabulate(cells, "firstrow", "unsafehtml", disable_numparse=True, stralign=None)


def report_page(report: Report, drawings: Iterable[tuple[Figure, str]]) -> str:
    """Returns the report as one file. `drawings` has each figure with its SVG."""
    first, *others = (_section(section, report) for section in report.sections())
    body = [paragraphs(cautions(report.view), "caution"), first]
    for figure, svg in drawings:
        body.append(f"<h2>{figure.title}</h2>{paragraphs([figure.caption], 'note')}{svg}")
    title = _escaped(", ".join(folder.name for folder in report.view.folders))
    return _PAGE.format(title=title, style=STYLE, body="\n".join(body + others))


def _abbreviated(table: Table) -> list[tuple[str, ...]]:
    """Returns the rows with long values cut as in a legend, so that the scores stay in view."""
    columns = []
    for name, *cells in zip(table.header, *table.rows, strict=True):
        texts = short_values(cells) if name in table.configs[0].shared else cells
        columns.append([*map(_abbreviation, texts, cells)])
    return list(zip(*columns, strict=True))


def _abbreviation(short: str, whole: str) -> str:
    if short == whole:
        return whole
    return Markup(f'<abbr title="{_escaped(whole)}">{_escaped(short)}</abbr>')


def _section(section: Section, report: Report) -> str:
    text = f"<h2>{_escaped(section.title or 'The search in words')}</h2>{paragraphs(section.lines)}"
    if table := section.table:
        swatches = {
            number: Markup(f'<i style="border-top: 3px {style.dash} {style.colour}"></i>')
            for number, style in report.styles.items()
        }
        pairs = zip(table.configs, _abbreviated(table), strict=False)
        rows = [[swatches.get(config.number, ""), *row] for config, row in pairs]
        text += html_table(["", *table.header], rows)
        if table.hidden:
            text += paragraphs([f"And {table.hidden:,} more."], "note")
    return text + paragraphs(section.notes, "note")
