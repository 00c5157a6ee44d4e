"""From a template to one HTML file that needs no other file and no network.

A report's template starts with `{% extends "base.html.j2" %}` and fills the blocks `title` and
`body`. It takes tables, pictures and downloads from `{% import "parts.html.j2" as parts %}`.
"""

from __future__ import annotations

import base64
from collections.abc import Collection, Sequence

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

_WRAPPED_COLUMN = 18  # characters that a column of words needs, since its lines can wrap


def render(package: str, template: str, /, **context: object) -> bytes:
    """The page that `template`, a file of `package`, makes of `context`. All text is escaped."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__package__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, whole="{:,.0f}".format, share=share)
    templates.globals.update(address=_address, table_width=_table_width)
    return templates.get_template(template).render(context).encode(errors="backslashreplace")


def number(value: float) -> str:
    """Three significant digits, or a whole number where that has more: 0.0123, 45.6 or 7,890."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 12) + 0:.3g}"


def share(value: float) -> str:
    """A percentage, with a decimal where it is small: 0.4% or 25%."""
    return f"{value:,.0%}" if abs(value) >= 0.1 else f"{round(100 * value, 1) + 0:g}%"


def _address(content: bytes, kind: str = "application/octet-stream") -> str:
    """An address that holds the file itself."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _table_width(
    head: Sequence[str], rows: Sequence[Sequence[object]], words: Collection[int]
) -> int:
    """The characters that a table needs side by side, if no number is to be cut."""
    width = 0
    for place, cells in enumerate(zip(*rows, strict=True)):
        texts = [getattr(cell, part, cell) for cell in cells for part in ("text", "note")]
        longest = max(len(x.striptags() if isinstance(x, Markup) else str(x)) for x in texts)
        if place == 0 or place in words:
            longest = min(longest, _WRAPPED_COLUMN)
        title = str(head[place]).split(" ") if head else []
        width += 2 + max([longest, *map(len, title)])
    return width
