import csv
import hashlib
import json
import shutil
import tomllib

import pyarrow
import pyarrow.parquet
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import eve_runner
from eve_runner import SpecError
from eve_runner.api.shipped import example

WRONG = "0" * 64


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"data.fresh.expected_sha256": WRONG}, "data.fresh.expected_sha256", "not the pinned"),
        ({"data.fresh.expected_split_sha256": WRONG}, "data.fresh.expected_split_sha256", "not the pinned"),
        ({"model.files": {"config.json": {"sha256": WRONG}}}, 'model.files."config.json".sha256', "not the pinned"),
        ({"target.expected_sha256": {"0.down": WRONG}}, 'target.expected_sha256."0.down"', "not the pinned"),
        ({"data.fresh.tokens": 32000}, "data.fresh.tokens", "too few tokens"),
        ({"data.fresh.context": 256}, "data.fresh.context", "past the model's 128"),
        ({"data.fresh.path": "nowhere.txt"}, "data.fresh.path", "is not a file"),
        ({"target.blocks": [3]}, "target.blocks", "blocks 0 to 2"),
        ({"repairs[0].columns": 129}, "repairs[0]", "more than the projection's 128"),
        ({"repairs[0].projection": "gate"}, "repairs[0].projection", "unknown projection"),
    ],
)
def test_bad_input_spends_no_journal(small, store, changes, field, message):
    with pytest.raises(SpecError, match=message) as caught:
        eve_runner.run(small(changes), store=store)
    assert caught.value.field == field
    assert store.refs.names() == []


def test_a_non_finite_weight_is_named(small, store, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["transformer.h.2.mlp.c_fc.weight"][3, 4] = torch.nan
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(SpecError, match=r"h\.2\.mlp\.c_fc\.weight holds a non-finite"):
        eve_runner.run(small({"model.path": str(folder)}), store=store)
    assert store.refs.names() == []


def test_an_unknown_architecture_is_refused_by_name(small, store, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    with pytest.raises(SpecError, match="unknown architecture 'mamba'"):
        eve_runner.run(small({"model.path": str(tmp_path)}), store=store)


def test_an_overlap_of_a_few_tokens_is_refused_by_its_offsets(small, store, tmp_path):
    spec = small({"data.fresh.path": str(tmp_path / "data/train.txt"), "data.fresh.start": 767})
    with pytest.raises(SpecError, match="767:1023 overlaps calibration's 0:768"):
        eve_runner.plan(spec, store=store)
    spec["data"]["fresh"]["start"] = 768
    assert eve_runner.plan(spec, store=store).steps


def test_calibration_text_in_another_file_is_refused_by_its_content(small, store, tmp_path):
    (tmp_path / "leaky.txt").write_text("ABCDEFG" * 15 + tiny.words(0)[301:341] + tiny.words(5).upper())
    changes = {"data.fresh.path": str(tmp_path / "leaky.txt")}
    with pytest.raises(SpecError, match="40 of its tokens are in passages of both"):
        eve_runner.plan(small(changes), store=store)
    assert eve_runner.plan(small(changes | {"data.fresh.allow_shared_tokens": 40}), store=store).steps


def test_every_corpus_format_gives_the_same_tokens(tiny_model, tmp_path):
    rows = ["première ligne", 'a "quoted", row', "كِتَاب\nsecond line"]
    (tmp_path / "a.txt").write_text("\n\n".join(rows), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": row}) + "\r\n\r\n" for row in rows), "utf-8-sig")
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(rows), []])
    ids = AutoTokenizer.from_pretrained(tiny_model())("\n\n".join(rows), add_special_tokens=False).input_ids
    expected = hashlib.sha256(torch.tensor(ids).numpy().tobytes()).hexdigest()
    assert {eve_runner.tokenize_data(str(tiny_model()), path).sha256 for path in tmp_path.glob("a.*")} == {expected}


def test_the_published_token_hashes(data):
    pins = tomllib.loads(example("opt-125m").spec)["data"]
    train, test = data / "wikitext-2-raw/train-head.parquet", data / "wikitext-2-raw/test.parquet"
    model = "FacebookAI/roberta-base"  # it has OPT's vocabulary
    whole = eve_runner.tokenize_data(model, test)
    assert (whole.count, whole.sha256) == (287_644, pins["fresh"]["expected_split_sha256"])
    assert whole.sha256 == "98f0f6d425c82678630a55c6f20ba3d873889195e133e6eeb6166bbe5f22f104"
    assert eve_runner.tokenize_data(model, train, tokens=8192).sha256 == pins["calibration"]["expected_sha256"]
    assert eve_runner.tokenize_data(model, test, start=81920, tokens=8192).sha256 == pins["fresh"]["expected_sha256"]


@pytest.mark.parametrize("model", ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"])
def test_a_window_is_what_transformers_gives_for_the_whole_text(data, tmp_path, model):
    text = "\n\n".join(pyarrow.parquet.read_table(data / "wikitext-2-raw/test.parquet")["text"].to_pylist()[:400])
    (tmp_path / "text.txt").write_text(text)
    ids = torch.tensor(AutoTokenizer.from_pretrained(model)(text, add_special_tokens=False).input_ids[500:4500])
    window = eve_runner.tokenize_data(model, tmp_path / "text.txt", start=500, tokens=4000)
    assert window.sha256 == hashlib.sha256(ids.numpy().tobytes()).hexdigest()


def test_the_replications_route_a_pickled_opt_and_a_dataset(small, store, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("opt"), tmp_path / "opt")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (tmp_path / "corpus").mkdir()
    for seed, split in enumerate(("train", "test")):
        pyarrow.parquet.write_table(pyarrow.table({"text": [tiny.words(seed)]}), tmp_path / f"corpus/{split}.parquet")
    pin = {"sha256": hashlib.sha256((folder / "pytorch_model.bin").read_bytes()).hexdigest()}
    spec = small({"model": {"path": str(folder), "files": {"pytorch_model.bin": pin}}, "study.name": "pickled"})
    for window, split in (("calibration", "train"), ("fresh", "test")):
        spec["data"][window] |= {"path": None, "dataset": str(tmp_path / "corpus"), "split": split}

    pickled = eve_runner.run(spec, store=store)
    assert pickled.summary.teacher == eve_runner.run(small(model="opt"), store=store).summary.teacher
    assert eve_runner.reproduce(pickled.ref, store=store).verdict == "exact"


def test_a_pickle_that_would_run_code_is_not_loaded(small, store, tiny_model, tmp_path):
    class Mark:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = shutil.copytree(tiny_model("opt"), tmp_path / "opt", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": Mark()}, folder / "pytorch_model.bin")
    with pytest.raises(SpecError, match="could not load"):
        eve_runner.run(small({"model.path": str(folder)}), store=store)
    assert not (tmp_path / "ran").exists()
