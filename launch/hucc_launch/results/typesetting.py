"""Text, numbers and tables as LaTeX that pdflatex compiles with only the booktabs package."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hucc_launch.common.text import printable

# tabulate's own escapes lack several of these, and cannot be used beside formulas.
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    # A row that starts with [ or * would be read as an option of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"},
    **{"≤": r"$\le$", "≥": r"$\ge$", "∞": r"$\infty$", "→": r"$\to$", "\N{MINUS SIGN}": "$-$"},
}
_GREEK = re.compile(
    "GREEK (?:SMALL LETTER (?!FINAL|OMICRON)([A-Z]+)"
    "|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)
# Beside ASCII, LaTeX's default font encoding has these.
_LETTERS = re.compile("(?![ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])[À-ž°±µ²³·…\u2013\u2014\u2019]")
_SIZE_FOR_EXPONENT, _MOST_DECIMALS = 1e9, 5
STYLE = r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"
_DIGITS_PER_INCH, _GAP = 17, 1.4  # in that style, at 10 points; the gap between columns in digits


def text(plain: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", printable(plain))))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # two would become a dash or a quote


def _character(character: str) -> str:
    if character in _ESCAPES or character.isascii() or _LETTERS.match(character):
        return _ESCAPES.get(character, character)
    greek = _GREEK.fullmatch(unicodedata.name(character, ""))
    if greek and "\u0391" <= character <= "\u03c9":
        name = greek[1].lower() if greek[1] else greek[2].title()
        return f"$\\{name.replace('amda', 'ambda')}$"
    return " " if character.isspace() else f"{{[}}U+{ord(character):04X}{{]}}"


class Precision(NamedTuple):
    """How all numbers of a column are written."""

    decimals: int
    exponent: int = 0  # of the power of ten by which they are divided

    @classmethod
    def of(cls, values: Iterable[float], margins: Iterable[float]) -> "Precision":
        """Shows two digits of the widest margin, and one of the narrowest, within reason."""
        sizes = [abs(each) for each in values if 0 < abs(each) < _SIZE_FOR_EXPONENT]
        halves = [each for each in margins if 0 < each < _SIZE_FOR_EXPONENT]
        largest = _place(max(sizes + halves, default=1))
        if halves:
            decimals = max(1 - _place(max(halves)), min(-_place(min(halves)), _MOST_DECIMALS))
        else:
            decimals = max(3 - largest, min(1 - _place(min(sizes, default=1)), _MOST_DECIMALS))
            while decimals > 0 and all(round(x, decimals - 1) == round(x, decimals) for x in sizes):
                decimals -= 1
        if decimals > _MOST_DECIMALS and largest < -2:
            return cls(max(0, decimals + largest), largest)
        return cls(max(0, decimals))

    def number(self, value: float) -> str:
        if abs(value) >= _SIZE_FOR_EXPONENT:
            return re.sub(r"e\+0?(\d+)", r" \\cdot 10^{\1}", f"{value:.2e}")
        return f"{value * 10.0**-self.exponent:z,.{self.decimals}f}".replace(",", "{,}")

    def heading(self, name: str) -> str:
        return rf"{name} ($\times 10^{{{self.exponent}}}$)" if self.exponent else name


def _place(value: float) -> int:
    """Returns the power of ten of a number's first digit."""
    return max(-300, math.floor(math.log10(value)))


def tabulars(
    names: Sequence[list[str]], groups: Sequence[Sequence[list[str]]], inches: float
) -> list[str]:
    """Returns the lines of a table. Each column is a heading and its cells.

    If it is wider than `inches`, it goes on below with the `names` again: at the start of a group
    of columns, or within one that is too wide itself.
    """
    room, blocks = inches * _DIGITS_PER_INCH + _GAP - _width(names), [list[list[str]]()]
    if room < _width(names):  # so narrow a rest is not worth repeating the names for
        room = math.inf
    for group in groups:
        for index, column in enumerate(group):
            if blocks[-1] and _width([*blocks[-1], *([column] if index else group)]) > room:
                blocks.append([])
            blocks[-1].append(column)
    begin, end = r"\begin{tabular}{@{}", r"\end{tabular}"
    if len(blocks) > 1:
        begin, end = r"\begin{tabular*}{\linewidth}{@{\extracolsep{\fill}}", r"\end{tabular*}"
    lines = []
    for block in blocks:
        header, *rows = (" & ".join(row) + r" \\" for row in zip(*names, *block, strict=True))
        lines += [begin + "l" * len(names) + "r" * len(block) + "@{}}", r"\toprule", header]
        lines += [r"\midrule", *rows, r"\bottomrule", end + r"\par\smallskip"]
    return lines


def _width(columns: Sequence[list[str]]) -> float:
    """Estimates the width in digits, which are about as wide as small letters."""

    def width(cell: str) -> float:
        seen = re.sub(r"\\[a-zA-Z]+", "M", re.sub(r"\\mathbf|\\(?=;)|[${}]", "", cell))
        seen = re.sub(r"(?<![a-zA-Z])-", "M", seen)  # a minus sign
        return sum(0.5 if c in " .,;[]-ijl" else 1.55 if c.isupper() else 1 for c in seen)

    return sum(max(map(width, column)) + _GAP for column in columns)
