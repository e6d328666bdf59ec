"""A table as CSV whose text a spreadsheet leaves as text."""

import csv
import io
import re

from eve_runner.runs.document import Cell, ResultTable

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[\t\r\n]|\s*['=+\-@#＝＋－＠]"
_VALUE = rf"\s*(?:true|false|(?=.*\d)(?:[\d\s.,:/%$€£¥()e+\-]|[ap]m|{_MONTH}+)+)\s*\Z"


def render_sheet(table: ResultTable) -> bytes:
    """Writes CSV with a byte-order mark, without which Excel takes UTF-8 for another encoding."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in (table.header, *table.rows))
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: Cell) -> Cell:
    """An apostrophe goes before whatever would be run as a formula or read as a number, a date or a truth value."""
    return f"'{cell}" if isinstance(cell, str) and re.match(f"(?i){_FORMULA}|{_VALUE}", cell) else cell
