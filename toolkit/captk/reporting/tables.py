"""Rows of text as a table, for a terminal or in Markdown. The first row is the header."""

from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def figure(value: float | None, decimals: int = 1, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{decimals}f}{unit}"


def aligned(rows: Rows, text_columns: int = 1) -> str:
    """The first `text_columns` are set to the left, and the others, which hold figures, to the right."""
    return "\n".join("  ".join(row).rstrip() for row in _padded(rows, text_columns))


def markdown(rows: Rows, text_columns: int = 1) -> str:
    header, *body = _padded([[cell.replace("|", r"\|") for cell in row] for row in rows], text_columns)
    rule = ["-" * (len(cell) - 1) + ("-" if i < text_columns else ":") for i, cell in enumerate(header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _padded(rows: Rows, text_columns: int) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[(cell.ljust if i < text_columns else cell.rjust)(widths[i]) for i, cell in enumerate(row)] for row in rows]
