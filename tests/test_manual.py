import re

import manual
import pytest
import tiny

import eve_runner

PAGES = [manual.ROOT / "README.md", *sorted((manual.ROOT / "docs").glob("*.md"))]


@pytest.fixture
def swaps(tiny_model, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    return {'id = "distilbert/distilgpt2"': f'path = "{tiny_model()}"'}


def test_the_page_on_studies(tmp_path, swaps):
    (tmp_path / "corpus.txt").write_text(tiny.words(0))
    manual.run_page("docs/studies.md", tmp_path, swaps)
    assert (tmp_path / "quantized/model.safetensors").exists()
    assert "binary+rank3@1" in eve_runner.inspect("my-text", store=tmp_path / ".eve").text()


def test_the_readme(tmp_path, swaps):
    manual.run_page("README.md", tmp_path, swaps)
    assert (tmp_path / "report/report.pdf").exists()
    assert eve_runner.inspect("first-sweep", store=tmp_path / ".eve").patching.logit_difference["mlp-output"]


def test_the_page_on_scaling(tmp_path, swaps):
    ((old, new),) = swaps.items()
    spec = eve_runner.write_example("demo", tmp_path / "demo.toml")
    spec.write_text(spec.read_text().replace(old, new))
    manual.run_page("docs/scaling.md", tmp_path)
    assert eve_runner.inspect("demo", store=tmp_path / ".eve").roles["primary"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
