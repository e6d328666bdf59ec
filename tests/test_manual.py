import os
import re
import shutil
import sys
from pathlib import Path

import manual
import pytest
import tiny
from huggingface_hub import hf_hub_download

import eve_runner
from eve_runner.cli import main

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


def test_the_page_on_audits(tmp_path, swaps):
    manual.run_page("docs/audits.md", tmp_path, swaps)
    assert eve_runner.inspect("demo", store=tmp_path / ".eve").roles["primary"]


def test_the_readme(tmp_path, swaps):
    manual.run_page("README.md", tmp_path, swaps)
    assert (tmp_path / "report/report.pdf").exists()
    sweep = eve_runner.inspect("capitals", store=tmp_path / ".eve").patching.logit_difference["residual-pre-attention"]
    assert [layer[3] > 0 for layer in sweep] == [True] * 5 + [False]
    manual.run_blocks([("sh", "eve report capitals -o sweep")], tmp_path)


def test_the_commands_of_the_page_on_experiments(tmp_path, monkeypatch):
    """On a narrow random model with GPT-2's depth, heads and tokens. The page's figures are tested on the real ones."""
    monkeypatch.delenv("EVE_STORE", raising=False)
    sizes = {"vocab_size": 50257, "hidden_size": 48, "num_hidden_layers": 12, "num_attention_heads": 12}
    model = tiny.save_model(tmp_path / "model", **sizes)
    shutil.copy(hf_hub_download("openai-community/gpt2", "tokenizer.json"), model)
    swaps = {f'id = "{name}"': f'path = "{model}"' for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")}
    manual.run_page("docs/experiments.md", tmp_path, swaps | {'"openai-community/gpt2"': f'"{model}"'})
    assert (tmp_path / "out/captures/tensors.safetensors").exists()
    assert eve_runner.inspect("damage-candidate", store=tmp_path / ".eve").patching.method == "teacher"


def test_the_example_in_each_commands_help(tmp_path, swaps, tiny_model, monkeypatch):
    order = "example validate plan tokenize try run inspect export report attest release audit archive reproduce"
    names = [*order.split(), "compare", "plugins", "plugins check"]
    groups = {name: getattr(command, "commands", ()) for name, command in main.commands.items()}
    assert {*groups, *(f"{name} {inner}" for name, group in groups.items() for inner in group)} == set(names)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copytree(tiny_model(), tmp_path / "models/distilgpt2")
    lines = []
    for name in names:
        shown = manual.invoke(["eve", *name.split(), "--help"]).output.partition("Example:")[2].partition("\n\n")[0]
        assert f"eve {name}" in shown
        lines += re.split(" (?=eve )", " ".join(shown.split()))
    manual.run_blocks([("sh", "\n".join(lines))], tmp_path, swaps)
    assert eve_runner.compare("runs/demo/original", "runs/demo/reproduction-1", store=tmp_path / ".eve").same_result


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
