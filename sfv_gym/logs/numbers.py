"""SQL that reads a cell as a number, with a decimal point or a decimal comma."""

from __future__ import annotations

from sfv_gym.logs.tables import Column, Table

# What `marks_sql` finds in a cell, as bits. A doubtful mark could also group thousands: 1,234.
DOUBTFUL_POINT, DOUBTFUL_COMMA, POINT, COMMA = 1, 2, 4, 8
_TRUTHS = "WHEN 'true' THEN 1 WHEN 'yes' THEN 1 WHEN 'false' THEN 0 WHEN 'no' THEN 0"


def number_sql(cell: str, decimal: str | None) -> str:
    """The finite number in `cell`, or NULL. Once `decimal` is named, the other mark may group."""
    digits = cell
    if decimal:
        group = "," if decimal == "." else "."
        grouped = rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal}]\d*)?"
        digits = (
            f"if(regexp_full_match({cell}, '{grouped}'), replace({cell}, '{group}', ''), {cell})"
        )
    if decimal != ".":
        digits = f"replace({digits}, ',', '.')"
    number = f"try_cast({digits} AS DOUBLE)"
    truth = f"CASE lower({cell}) {_TRUTHS} END"
    return f"(CASE WHEN isfinite({number}) THEN {number} + 0 ELSE {truth} END)"


def marks_sql(cell: str) -> str:
    doubtful = rf"regexp_full_match({cell}, '[+-]?[1-9]\d{{0,2}}[.,]\d{{3}}')"
    return (
        f"(CASE WHEN contains({cell}, '.') THEN if({doubtful}, {DOUBTFUL_POINT}, {POINT}) "
        f"WHEN contains({cell}, ',') THEN if({doubtful}, {DOUBTFUL_COMMA}, {COMMA}) "
        "ELSE 0 END)::UTINYINT"
    )


def refuse_doubtful(marks: int, column: Column, table: Table, decimal: str | None) -> None:
    """Refuse a column, with these `marks` in all, of which no cell shows how it is meant."""
    comma = marks & DOUBTFUL_COMMA and not marks & COMMA
    european = ";" in table.delimiters or marks & COMMA
    point = marks & DOUBTFUL_POINT and not marks & POINT and european
    if decimal is None and (comma or point):
        raise ValueError(
            f"Column {column.name!r} of {table.label} is ambiguous: a number such as "
            f"1{',' if comma else '.'}234 may have decimals or thousands. "
            "Name the decimal mark, with --decimal . or --decimal ,"
        )
