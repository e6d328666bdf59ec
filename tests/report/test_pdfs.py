import re
import sys

import pytest
import typst
from hypothesis import given, settings
from hypothesis import strategies as st

from eve_runner.report.charts.heat_maps import HeatMap, heat_maps
from eve_runner.report.pdf import joined, render_pdf
from eve_runner.runs.document import Document, Figure, Paragraph, Passage, ResultTable, typeset


def pdf_of(*blocks, title="Title"):
    return render_pdf(typeset(Document(title, "", "2026-01-01", ["0" * 64], list(blocks))))


def test_a_studys_pdf_has_every_section_and_embeds_its_fonts(report, runs, poppler):
    pdf = report("study").pdf
    text = poppler("pdftotext", "-layout", pdf, "-").decode()
    for heading in ("Rate against loss", "Limits of the claim", "Training", "Intervals", "Catalog", "Journal", "Pins"):
        assert re.search(rf"^\s*{heading}$", text, re.MULTILINE)
    assert runs.store.resolve(runs.study).id in text
    assert '#panic("x") $a_b$ *b* &amp;' in " ".join(text.split())
    fonts = poppler("pdffonts", pdf).decode().splitlines()[2:]
    assert fonts and all(re.search(r"yes +yes +yes", line) for line in fonts)


def test_arabic_is_set_from_the_right_margin_leftwards(report, poppler):
    assert not [it for it in report("plain").warnings if "U+06" in it]
    words = re.findall(
        r'xMin="([\d.]+)".*?>(.*?)</word>', poppler("pdftotext", "-bbox", report("plain").pdf, "-").decode()
    )
    first, second = (next(float(x) for x, word in words if sorted(word) == sorted(it)) for it in ("الكلمة", "هي"))
    assert 400 < second < first


@pytest.mark.parametrize(
    ("before", "after", "joins"),
    [("كت", "اب", True), ("كِ", "تاب", True), ("كتا", "ب", False), ("في ", "ب", False), ("ab", "cd", False)],
)
def test_a_cut_gets_joiners_only_between_letters_that_join(before, after, joins):
    joiner = "\u200d" * joins
    assert joined([(before, "plain"), (after, "read")]) == [(before + joiner, "plain"), (joiner + after, "read")]


def test_a_character_that_no_font_has_is_escaped_with_a_warning(monkeypatch, poppler, tmp_path):
    fonts = typst.Fonts
    monkeypatch.setattr(typst, "Fonts", lambda **_: fonts(include_system_fonts=False))
    pdf = pdf_of(Paragraph("a 책 b"), Paragraph("Ελληνικά русский العربية עברית हिन्दी"))
    (tmp_path / "it.pdf").write_bytes(pdf.data)
    assert "a \\ucc45 b" in poppler("pdftotext", tmp_path / "it.pdf", "-").decode()
    assert len(pdf.warnings) == 1 and "1 of the characters (U+CC45)" in pdf.warnings[0]


def test_long_words_stay_within_the_margins(poppler, tmp_path):
    word = "w" * 300
    blocks = [Paragraph(word), Passage("id", "ltr", [(word, "read")]), ResultTable("t", word, ["a", "b"], [[word, 1]])]
    (tmp_path / "it.pdf").write_bytes(pdf_of(*blocks, title=word[:128]).data)
    edges = re.findall(r'xMax="([\d.]+)"', poppler("pdftotext", "-bbox", tmp_path / "it.pdf", "-").decode())
    assert max(map(float, edges)) < 545


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(st.characters(max_codepoint=sys.maxunicode, exclude_categories=["Cs"]), max_size=30))
def test_any_text_can_be_set_anywhere(text):
    figure = Figure("f", text, heat_maps([HeatMap(text, "x", [text], [text], [[0.5]], [[text]])], 0, 1))
    blocks = [
        Paragraph(text),
        Passage(text, "rtl", [(text, "read")]),
        ResultTable("t", text, ["a", "b"], [[text, 1]], ["a"]),
    ]
    assert pdf_of(figure, *blocks).data.startswith(b"%PDF-")
