"""A document as PDF/A, which embeds its fonts and forbids a missing glyph."""

from importlib.resources import files
from typing import NamedTuple

import msgspec
import typst

from eve_runner.errors import EveError
from eve_runner.runs.document import Document, Mark, Passage, escaped

# The characters that measure exactly as one that no font has, and so would be drawn as an empty box.
_UNCOVERED = rb"""
#let size(it) = measure(text(it, top-edge: "bounds", bottom-edge: "bounds"))
#context [#metadata(sys.inputs.characters.codepoints().filter(it => size(it) == size("\u{10fffd}"))) <uncovered>]
"""


class Pdf(NamedTuple):
    data: bytes
    warnings: list[str]


def render_pdf(document: Document) -> Pdf:
    """Takes a document that is `typeset`. The system's fonts are used only where typst's own lack a character."""
    content = msgspec.json.encode(_with_joiners(document)).decode()
    fonts = typst.Fonts(include_system_fonts=False)
    if missing := _uncovered({it for it in set(content) if not it.isascii()}, fonts):
        fonts = typst.Fonts()
        missing = _uncovered(missing, fonts)
    warnings = []
    if missing:
        content = content.translate({ord(it): escaped(it).replace("\\", "\\\\") for it in missing})
        some = ", ".join(f"U+{ord(it):04X}" for it in sorted(missing)[:6])
        warnings.append(
            f"no installed font has {len(missing)} of the characters ({some}), so the PDF shows them as escapes; "
            "install a font that does, such as Noto"
        )
    template = files(__package__).joinpath("paper.typ").read_bytes()
    try:
        compiler = typst.Compiler(template, font_paths=fonts, sys_inputs={"document": content})
        data = compiler.compile(format="pdf", pdf_standards=["a-2b"], pdf_tags=False)
    except typst.TypstError as error:
        raise EveError(f"the PDF could not be set: {error.message}") from None
    assert isinstance(data, bytes)
    return Pdf(data, warnings)


def _uncovered(characters: set[str], fonts: typst.Fonts) -> set[str]:
    compiler = typst.Compiler(_UNCOVERED, font_paths=fonts, sys_inputs={"characters": "".join(characters)})
    return msgspec.json.decode(compiler.query("<uncovered>", field="value", one=True), type=set[str])


def _with_joiners(document: Document) -> Document:
    if not any(isinstance(block, Passage) for block in document.blocks):
        return document
    blocks = [
        Passage(it.label, it.direction, joined(it.stretches)) if isinstance(it, Passage) else it
        for it in document.blocks
    ]
    return msgspec.structs.replace(document, blocks=blocks)


def joined(stretches: list[tuple[str, Mark]]) -> list[tuple[str, Mark]]:
    """Puts a joiner on both sides of a cut within a cursive word, since typst shapes each stretch alone."""
    import regex

    texts = [text for text, _ in stretches]
    for at in range(1, len(texts)):
        before = regex.search(r"(?r)[\p{jt=D}\p{jt=L}\p{jt=C}]\p{jt=T}*\Z", texts[at - 1])
        if before and regex.match(r"[\p{jt=D}\p{jt=R}\p{jt=C}]", texts[at]):
            texts[at - 1], texts[at] = texts[at - 1] + "\u200d", "\u200d" + texts[at]
    return [(text, mark) for text, (_, mark) in zip(texts, stretches, strict=True)]
