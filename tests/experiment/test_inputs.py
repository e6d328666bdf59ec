"""Prompts from files, chat templates, and GGUF models."""

import csv
import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import tiny
from experiment import plain
from experiment.plain import assert_close
from experiment.specs import TEXT, capture, span

import eve_runner
from eve_runner import SpecError
from eve_store import verify

INLINE = [{"id": "1", "text": 'He said, "hi"\nthen'}, {"id": "2", "text": " كِتَاب "}]
FILES = {
    "plain.jsonl": "".join(json.dumps(row) + "\n" for row in INLINE),
    "numbers.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps({**row, "id": int(row["id"]), "x": 1}) for row in INLINE),
    "plain.csv": 'id,text\n1,"He said, ""hi""\nthen"\n2, كِتَاب \n',
    "semicolons.csv": '\nid;text;a, b, c\n1;"He said, ""hi""\nthen";\n;;\n2; كِتَاب ;\n',
    "tabs.csv": 'id\ttext\n1\t"He said, ""hi""\nthen"\n2\t كِتَاب \n',
    "EXCEL.CSV": '\ufeffText ,note,ID\r\n"He said, ""hi""\r\nthen",,1\r\n,,\r\n  \r\n كِتَاب ,x,2\r\n',
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_asks_the_same_as_inline_inputs(run, store, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    ref = run(inputs=[{"file": str(tmp_path / name)}])
    assert eve_runner.compare(run(inputs=INLINE), ref, store=store).same_result
    (tmp_path / name).unlink()
    assert eve_runner.reproduce(ref, store=store).verdict == "exact-semantic"


def test_a_cell_may_hold_a_book(tiny_model, tmp_path):
    (tmp_path / "books.csv").write_text("text\n" + "word " * 40_000)
    limit = csv.field_size_limit()
    assert eve_runner.tokenize_data(str(tiny_model()), tmp_path / "books.csv").count == 200_000 > limit
    assert csv.field_size_limit() == limit


def test_rows_without_ids_are_numbered(run, store, tmp_path):
    (tmp_path / "my prompts.csv").write_text("prompt\none\ntwo\n")
    ref = run(inputs=[{"file": str(tmp_path / "my prompts.csv"), "text_column": "prompt"}])
    assert [it.id for it in eve_runner.inspect(ref, store=store).inputs] == ["my-prompts-1", "my-prompts-2"]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", b"My prompts\nid;text\n1;x\n", "must come first"),
        ("a.csv", b'id,text\n1,x\n2,"y\n3,z\n', "at line 3 .* not closed"),
        ("a.csv", b"id, text\n1, x\n", "has no column 'text'"),
        ("a.csv", b"text\nx,y\n", "line 2 .* more cells"),
        ("a.csv", b"text,text\nx,y\n", "more than one column"),
        ("a.csv", b"id,text\na,x\na,y\n", "'a' is already used"),
        ("a.csv", b"id,text\na b,x\n", "row 1, 'a b' is not an id"),
        ("a.csv", "text\ncafé\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", b"text\n", "no rows"),
        ("a.jsonl", b'{"text": 5}\n', "row 1 has no text"),
        ("a.jsonl", b'{"text": "x"}\n{"text"\n', "line 2"),
        ("a.jsonl", b'{"text": "x"}\n{"test": "y"}\n', "line 2 .* no column 'text'"),
        ("a.xlsx", b"", "not a file of rows"),
    ],
)
def test_a_faulty_file(run, tmp_path, name, content, problem):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SpecError, match=rf"inputs\[0\]\.file.*{problem}"):
        run(inputs=[{"file": str(tmp_path / name)}])


def test_a_chat_template_wraps_the_text_and_spans_stay_within_it(run, store, tmp_path):
    folder = tiny.save_model(tmp_path / "chat", "llama")
    (folder / "chat_template.jinja").write_text(
        "{{ bos_token }}{{ strftime_now('%Y') if strftime_now is defined }}"
        "{% for m in messages %}[{{ m.role }}]{{ m.content | trim }}{% endfor %}{{ '[bot]' if add_generation_prompt }}"
    )
    ref = run(
        folder,
        inputs=[{"id": "a", "text": " A user. ", "chat": True, "system": "No user."}],
        captures=[capture(tokens=span("user", subtokens="first"))],
    )
    (view,) = eve_runner.inspect(ref, store=store).inputs
    assert view.text == f"{tiny.END}[system]No user.[user]A user.[bot]"
    assert view.captures[0].positions == [1 + len("[system]No user.[user]A ")]
    assert verify(store, ref, complete=True).verdict == "verified"


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}


@pytest.fixture(scope="module")
def scaled(tmp_path_factory):
    """A Llama with Llama 3's rope scaling."""
    rope = {"rope_type": "llama3", "rope_theta": 1e4, **LLAMA3}
    return str(tiny.save_model(tmp_path_factory.mktemp("scaled"), "llama", intermediate_size=64, rope_parameters=rope))


def write_gguf(path, folder, quantization=gguf.GGMLQuantizationType.F32, extra=None, scaling=None):
    """As llama.cpp lays a Llama out: rows of q and k in pairs, and the rope scaling as a tensor of divisors."""
    model, writer = plain.load(folder), gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 3, "context_length": 128, "embedding_length": 32, "feed_forward_length": 64}
    sizes |= {"head_count": 4, "head_count_kv": 2, "rope_dimension_count": 8, "vocab_size": 257, "rope_freq_base": 1e4}
    vocabulary = json.loads(Path(folder, "tokenizer.json").read_text())["model"]["vocab"]
    sizes |= {
        "layer_norm_rms_eps": 1e-6,
        "name": "tiny",
        "tokenizer_model": "gpt2",
        "token_list": [*vocabulary, tiny.END, "ÿÿ"],
    }
    sizes |= {"token_types": [1] * 256 + [3, 1], "bos_token_id": 256, "eos_token_id": 256, "token_merges": ["ÿ ÿ"]}
    for key, value in (sizes | ({"rope_scaling_type": scaling} if scaling else {})).items():
        getattr(writer, f"add_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3)
    for name, tensor in model.state_dict().items():
        array, kind = tensor.numpy(), quantization if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        if "q_proj" in name or "k_proj" in name:
            array = array.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), gguf.quantize(array, kind), raw_dtype=kind)
    divisors = 1e4 ** -(np.arange(4) / 4) / model.model.rotary_emb.inv_freq.numpy()
    for name in ["rope_freqs.weight", *([extra] if extra else [])]:
        writer.add_tensor(name, divisors.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"path": str(path), "tokenizer": f"{folder}/tokenizer.json"}


@pytest.mark.parametrize(("kind", "tolerance"), [("F32", 1e-4), ("Q8_0", 0.05)])
def test_a_gguf_file_gives_its_originals_logits_with_its_rope_scaling(scaled, store, tmp_path, kind, tolerance):
    table = write_gguf(tmp_path / "a.gguf", scaled, gguf.GGMLQuantizationType[kind])
    (tmp_path / "config.json").write_text("not for this model")
    result = eve_runner.Session(table, store=store).run(inputs={"a": TEXT}, captures=[capture("out", "logits")])
    logits, _ = plain.forward(plain.load(scaled), next(result.findings.prompts()).tokens.ids)
    assert_close(result.capture("out", "a")[0], logits[-1:], tolerance)
    ref, renamed = result.save().ref, (tmp_path / "a.gguf").rename(tmp_path / "b.gguf")
    assert "dequantized" in eve_runner.inspect(ref, store=store).text()
    assert verify(store, ref, model=renamed, complete=True).verdict == "verified"
    assert eve_runner.reproduce(ref, store=store, inputs=[renamed]).verdict == "exact-semantic"


def test_a_gguf_file_brings_its_own_tokenizer(scaled, session, store, tmp_path):
    own = eve_runner.Session(write_gguf(tmp_path / "a.gguf", scaled)["path"], store=store)
    assert own.tokenize("كِتَاب x").tokens == session().tokenize("كِتَاب x").tokens


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"extra": "blk.0.ffn_up.bias"}, "holds the tensor blk.0.ffn_up.bias"),
        ({"scaling": gguf.RopeScalingType.YARN}, "yarn"),
    ],
)
def test_what_the_gguf_loader_would_ignore_is_refused(scaled, run, tmp_path, options, problem):
    with pytest.raises(SpecError, match=problem):
        run(write_gguf(tmp_path / "a.gguf", scaled, **options))
