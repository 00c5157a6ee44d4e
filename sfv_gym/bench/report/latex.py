"""A table of results for pdfLaTeX, in parts that each fit an article's page."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from sfv_gym.bench.report.formats import Cell, ResultTable

_PAGE_WIDTH, _PAGE_LINES = 74, 48  # in characters and lines of \footnotesize
_MOST_COLUMNS = 5  # beside the names
_NAME_WIDTH, _TITLE_WIDTH = 22, 14  # longer ones are folded
_RULES = 3  # lines that a tabular's rules and spacing take
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # those that TeX has a name for
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "*": "{*}", "-": "-{}", "`": "{`}"},
    **{"±": r"$\pm$", "−": "$-$", "≤": r"$\le$", "×": r"$\times$", "–": "--", "\u2019": "'"},
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$", "\xa0": "~"},
}
# The accented letters that LaTeX's default fonts can set.
_LATIN = re.compile("[ -~ßøØæÆœŒłŁ]|[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")

Rows = list[list[Cell]]


def to_latex(table: ResultTable) -> str:
    """A `table` for `\\input`, or several where one would not fit a page. It needs booktabs."""
    pages: list[list[str]] = []
    room = 0
    for head, rows in _parts(table):
        height = _height(head, rows)
        if height > room:
            pages.append([])
            room = _PAGE_LINES
        pages[-1].append(_tabular(head, rows, table.prose))
        room -= height
    lines = [r"% Needs \usepackage{booktabs}"]
    for number, tabulars in enumerate(pages):
        caption = f"{table.title}, continued." if number else f"{table.title}. {table.caption}"
        label = "" if number else rf"\label{{tab:{table.name}}}"
        lines += [r"\begin{table}[htbp]\centering", rf"\caption{{{escape(caption)}}}{label}"]
        lines += [r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines += [*tabulars, "\\end{table}\n"]
    return "\n".join(lines)


def escape(text: str) -> str:
    """`text` for pdfLaTeX. A character that its default fonts lack is written as its code point."""

    def one(character: str) -> str:
        if character in _ESCAPES:
            return _ESCAPES[character]
        if character in _GREEK:
            name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
            return f"$\\{name.lower() if character.islower() else name.title()}$"
        known = character < "\u0180" and _LATIN.fullmatch(unicodedata.normalize("NFD", character))
        return character if known else " " if character.isspace() else f"(U+{ord(character):04X})"

    return "".join(map(one, unicodedata.normalize("NFC", text)))


def _parts(table: ResultTable) -> Iterator[tuple[list[str], Rows]]:
    """The table in blocks of as many columns as fit across a page, and as many rows as fit down."""
    for columns in range(_MOST_COLUMNS, 0, -1):
        blocks = list(table.blocks(columns))
        if table.prose or all(_width(*block) <= _PAGE_WIDTH for block in blocks):
            break
    for head, rows in blocks:
        part: Rows = []
        for row in rows:
            if part and _height(head, [*part, row]) > _PAGE_LINES:
                yield head, part
                part = []
            part.append(row)
        yield head, part


def _width(head: list[str], rows: Rows) -> int:
    names = [line for row in rows for line in _folded(row[0].text, _NAME_WIDTH)]
    columns = [
        [*_folded(title, _TITLE_WIDTH), *(str(row[place]) for row in rows)]
        for place, title in enumerate(head[1:], 1)
    ]
    return sum(max(map(len, texts)) + 1 for texts in (names, *columns))


def _height(head: list[str], rows: Rows) -> int:
    titles = max(len(_folded(title, _TITLE_WIDTH)) for title in head)
    return _RULES + titles + sum(len(_folded(row[0].text, _NAME_WIDTH)) for row in rows)


def _tabular(head: list[str], rows: Rows, prose: bool) -> str:
    columns = r"llp{.58\linewidth}" if prose else "l" + "r" * (len(head) - 1)
    titles = [_stacked(_folded(title, _TITLE_WIDTH), "b", "r") for title in head]
    body = [
        [_stacked(_folded(name.text, _NAME_WIDTH), "t", "l"), *map(_cell, cells)]
        for name, *cells in rows
    ]
    first, *rest = (" & ".join(texts) + r" \\" for texts in (titles, *body))
    opening = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule", first, r"\midrule"]
    return "\n".join([*opening, *rest, r"\bottomrule", r"\end{tabular}\par\medskip"])


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{escape(cell.text)}}}" if cell.bold else escape(cell.text)
    return rf"{text} {{\scriptsize {escape(cell.note)}}}" if cell.note else text


def _folded(text: str, width: int) -> list[str]:
    """Its lines. A long `Class(option=value)` breaks before its bracket."""
    if len(text) <= _NAME_WIDTH:
        return textwrap.wrap(text, width, break_long_words=False) or [""]
    return textwrap.wrap(re.sub(r"\b\(", " (", text), width) or [""]


def _stacked(lines: list[str], baseline: str, align: str) -> str:
    stack = r" \\ ".join(map(escape, lines))
    opening = rf"\begin{{tabular}}[{baseline}]{{@{{}}{align}@{{}}}}"
    return rf"{opening}{stack}\end{{tabular}}" if len(lines) > 1 else stack
