"""A document as one HTML file, which holds no script and fetches nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from eve_runner.runs.document import Block, Document, Figure, Heading, Paragraph, Passage, Points, TypesetTable


def render_page(document: Document) -> bytes:
    """Takes a document that is `typeset`."""
    headings = [block.text for block in document.blocks if isinstance(block, Heading)]
    links = "".join(f'<a href="#{_anchor(text)}">{escape(text)}</a>' for text in headings)
    body = "\n".join(_blocks(document.blocks))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(document.title)}</title>
<style>
{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<header>
<h1>{escape(document.title)}</h1>
<p>{escape(document.subtitle)} · {escape(document.date[:10])}</p>
<nav>{links}</nav>
</header>
<main>
{body}
</main>
</body>
</html>
""".encode()


def _blocks(blocks: Iterable[Block]) -> Iterator[str]:
    numbers: Counter[str] = Counter()

    def figure(kind: str, name: str, caption: str, content: str) -> str:
        numbers[kind] += 1
        label = f"<figcaption><b>{kind} {numbers[kind]}.</b> {escape(caption)}</figcaption>"
        parts = (label, f'<div class="wide">{content}</div>')
        return f'<figure id="{kind.lower()}-{escape(name)}">{"".join(parts[:: 1 if kind == "Table" else -1])}</figure>'

    for block in blocks:
        match block:
            case Heading(text):
                yield f'<h2 id="{_anchor(text)}">{escape(text)}</h2>'
            case Paragraph(text):
                yield f'<p dir="auto">{escape(text)}</p>'
            case Points(items):
                listed = "".join(f"<li><b>{escape(lead)}</b> {escape(rest)}</li>" for lead, rest in items)
                yield f"<ul>{listed}</ul>"
            case Figure(name, caption, svg):
                yield figure("Figure", name, caption, svg)
            case TypesetTable(name, caption):
                yield figure("Table", name, caption, _table(block))
            case Passage(label, direction, stretches):
                marked = "".join(f'<span class="{mark}">{escape(text)}</span>' for text, mark in stretches)
                yield f'<div class="passage"><b>{escape(label)}</b><p dir="{direction}">{marked}</p></div>'


def _table(table: TypesetTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        pairs = zip(table.styles, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{style}">{escape(cell)}</{tag}>' for style, cell in pairs) + "</tr>"

    body = "\n".join(row("td", cells) for cells in table.rows)
    return f"<table><thead>{row('th', table.header)}</thead><tbody>\n{body}</tbody></table>"


def _anchor(heading: str) -> str:
    return escape(heading.lower().replace(" ", "-"))
