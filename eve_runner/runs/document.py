"""What a report says, apart from how it looks. Every string here is plain text, and only a figure holds markup."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from eve_runner import terminal
from eve_runner.errors import EveError

Cell: TypeAlias = str | int | float | bool | None
Mark: TypeAlias = Literal["plain", "read", "edited", "generated"]

RESERVED_TABLES = ("ids", "pins", "steps")
"""Every report has these tables."""

# Controls, bidirectional overrides and non-characters. The two joiners are spelling in Persian and in emoji, and stay.
_HIDDEN = "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufdd0-\ufdef\ufeff\ufffe\uffff]"


class Block(Struct, frozen=True, tag=str.lower):
    pass


class Heading(Block, frozen=True):
    text: str


class Paragraph(Block, frozen=True):
    text: str


class Points(Block, frozen=True):
    """A list whose items each start with a few words in bold."""

    items: list[tuple[str, str]]


class ResultTable(Block, frozen=True):
    """A table of figures, built once for the terminal, the page, the PDF and CSV."""

    name: str
    """Names its CSV file."""
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    literal: Sequence[str] = ()
    """The columns that hold hashes or a model's text, which are set in a fixed-width font."""
    shown: int = 200
    """The most rows in the page and the PDF. The CSV file has them all."""

    def __post_init__(self) -> None:
        if not self.header:
            raise EveError(f"the table {self.name!r} has no columns")
        for at, row in enumerate(self.rows):
            if len(row) != len(self.header):
                cells, columns = counted(len(row), "cell"), counted(len(self.header), "column")
                raise EveError(f"the table {self.name!r} has {columns}, but {cells} in rows[{at}]")

    def only(self, *columns: str) -> "ResultTable":
        """Keeps these columns, in this order."""
        places = [self.header.index(name) for name in columns]
        return replace(self, header=columns, rows=[[row[at] for at in places] for row in self.rows])

    def beside(self, columns: Mapping[str, Sequence[Cell]]) -> "ResultTable":
        """Adds these columns at the right."""
        rows = [(*row, *more) for row, *more in zip(self.rows, *columns.values(), strict=True)]
        return replace(self, header=(*self.header, *columns), rows=rows)

    def text(self, most: int | None = None, headings: Mapping[str, str] | None = None) -> str:
        """Lays out the first `most` rows for a terminal, with other `headings` for some columns."""
        literal = [name in self.literal for name in self.header]
        rows = [list(map(_for_terminal, row, literal)) for row in self.rows[:most]]
        return terminal.table([visible((headings or {}).get(name, name)) for name in self.header], rows)


class Figure(Block, frozen=True):
    name: str
    caption: str
    svg: str


class Passage(Block, frozen=True):
    """A prompt, in stretches that are marked alike."""

    label: str
    direction: Literal["ltr", "rtl"]
    stretches: list[tuple[str, Mark]]


class ReportBody(Struct, frozen=True):
    """What a kind of run says in a report. The graph and the pins, which every run has, follow it."""

    subtitle: str
    blocks: list[Block]
    ids: dict[str, str] = {}
    """Listed after those of the protocol, the result and the receipt."""
    tokens: dict[str, str] = {}
    """The hashes of the windows of tokens that the run read, by name."""


class Document(Struct, frozen=True):
    title: str
    subtitle: str
    date: str
    """When the run finished, so that the same run always gives the same bytes."""
    receipts: list[str]
    blocks: list[Block]


class TypesetTable(Block, frozen=True, tag="table"):
    """A table as the page and the PDF both show it."""

    name: str
    caption: str
    header: list[str]
    styles: list[Literal["text", "number", "literal"]]
    rows: list[list[str]]


def require_table_names(names: Iterable[str]) -> None:
    """Refuses the names of a report's tables unless each can name a CSV file of its own."""
    seen = set()
    for name in names:
        if name in seen or not re.fullmatch(r"[\w-]+", name):
            why = f"; Eve's own are {', '.join(RESERVED_TABLES)}" if name in RESERVED_TABLES else ""
            raise EveError(
                f"a report's table needs a name of its own, of letters, digits, - and _, which {name!r} is not{why}"
            )
        seen.add(name)


def typeset(document: Document) -> Document:
    """Cuts tables to size, drops empty columns, writes numbers out, and leaves nothing invisible in any text."""
    blocks = [_typeset(block) for block in document.blocks if not isinstance(block, ResultTable) or block.shown]
    return Document(visible(document.title), visible(document.subtitle), document.date, document.receipts, blocks)


def visible(text: str) -> str:
    return re.sub(_HIDDEN, lambda match: escaped(match[0]), text)


def escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def written(value: Cell) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}".replace("-", "−")
        case float():
            return (f"{value:.4f}" if value == 0 or abs(value) >= 1e-3 else f"{value:.2e}").replace("-", "−")
    return visible(value)


def out_of(shown: int, count: int, noun: str) -> str:
    """Gives a sentence for a caption, where not everything is drawn."""
    return f" Only {shown:,} of {counted(count, noun)} are drawn." if shown < count else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _for_terminal(cell: Cell, is_literal: bool) -> Cell:
    """Quotes a model's text, whose spaces would not show."""
    if not isinstance(cell, str):
        return cell
    return f'"{visible(cell[:200])}"' if is_literal else visible(cell)


def _typeset(block: Block) -> Block:
    match block:
        case Heading(text) | Paragraph(text):
            return type(block)(visible(text))
        case Points(items):
            return Points([(visible(lead), visible(rest)) for lead, rest in items])
        case Figure(name, caption, svg):
            return Figure(name, visible(caption), svg)
        case Passage(label, direction, stretches):
            lines = [("\n".join(map(visible, text.split("\n"))), mark) for text, mark in stretches]
            return Passage(visible(label), direction, lines)
        case ResultTable():
            return _typeset_table(block)
    return block


def _typeset_table(table: ResultTable) -> TypesetTable:
    rows, caption = table.rows[: table.shown], visible(table.caption)
    if len(rows) < len(table.rows):
        caption += f" The first {len(rows):,} of {len(table.rows):,} rows; {table.name}.csv has them all."
    columns = range(len(table.header))
    filled = [at for at in columns if any(row[at] not in (None, "") for row in rows)] or columns
    styles: list[Literal["text", "number", "literal"]] = []
    for at in filled:
        numeric = any(type(row[at]) in (int, float) for row in rows)
        styles.append("literal" if table.header[at] in table.literal else "number" if numeric else "text")
    cells = [[written(row[at]) for at in filled] for row in rows]
    return TypesetTable(table.name, caption, [visible(table.header[at]) for at in filled], styles, cells)
