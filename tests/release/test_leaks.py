import base64
import hashlib
import io
import json
import platform
import random
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from pypdf import PdfWriter
from safetensors.numpy import load_file, save_file

import eve_runner
from eve_runner.graph import code
from eve_runner.release.fingerprints import WINDOW, Fingerprints
from eve_runner.release.places import Places
from eve_runner.release.text import as_text
from eve_runner.study.records import stored
from eve_store import LeakFound, add, create_key, gc, pack, verify_file
from eve_store.read.walk import walk


@pytest.fixture(scope="module")
def secrets(released):
    """Private bytes as someone might save them, each with the words that must name it."""
    store = released.store

    def last(kind):
        tag = kind.__struct_config__.tag
        return store.load([it.link for it in walk(store, [released.link]) if it.kind == tag][-1], kind)

    tokens, envelope = store.read_array(last(stored.Window).tokens), store.read_bytes(last(stored.Envelope).data)
    weights = max(load_file(released.model / "model.safetensors").values(), key=np.size)
    checkpoints = [it.link for it in walk(store, [released.link]) if it.kind == "eve.checkpoint.v1"]
    fitted = [
        store.read_array(it) for link in checkpoints for it in store.load(link, stored.Checkpoint).arrays.values()
    ]
    saved = io.BytesIO()
    np.savez(saved, renamed=weights[3:9])
    return {
        "model file": ((released.model / "model.safetensors").read_bytes(), "model weights"),
        "rows in an npz": (saved.getvalue(), "model weights"),
        "rows in base64": (b'{"x": "' + base64.b64encode(b"a" + weights[:5].tobytes()) + b'"}', "model weights"),
        "rows in hex": (weights[:5].tobytes().hex().encode(), "model weights"),
        "tokens": (b"odd" + tokens[1:].tobytes(), "corpus tokens"),
        "tokens as a list": (json.dumps(tokens.ravel().tolist()).encode(), "corpus tokens"),
        "corpus": (b"Quote: " + (released.folder / "train.txt").read_bytes()[100:500], "corpus text"),
        "activations": (store.read_array(last(stored.Targets).categories)[2].tobytes(), "activations"),
        "fitted": (b"\0" + max(fitted, key=lambda it: len(np.unique(it))).tobytes(), "fitted arrays"),
        "envelope": (envelope, "a wire payload"),
        "half an envelope": (envelope[len(envelope) // 2 :], "a wire payload"),
        "own path": (b"\0\1" + bytes(released.model), "the absolute path"),
        "any path": (b"see /srv/lab/notes.txt", "the absolute path /srv/lab/notes.txt"),
        "host": (b"ran on node-17.", "the host name node-17"),
    }


def test_planted_bytes_stop_a_public_pack_whatever_their_name(released, copy, secrets, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "node-17.lab.example")
    for number, (name, (data, words)) in enumerate(secrets.items()):
        with copy.transaction() as tx:
            tx.create_ref(f"notes-{number}", tx.put_bytes(data))
        with pytest.raises(LeakFound, match=f"notes-{number}.* holds .*{words}"):
            pack(copy, [released.ref, f"notes-{number}"], tmp_path / "public.pack", public=True)
            pytest.fail(f"{name} went through")
    assert pack(copy, [released.ref], tmp_path / "public.pack", public=True).withheld


def test_bytes_planted_in_the_pdf_stop_a_release(released, copy, secrets, tmp_path):
    writer = PdfWriter(clone_from=released.release.pdf)
    writer.add_attachment("figure.png", secrets["half an envelope"][0])
    writer.add_metadata({"/Source": "/home/someone/paper.tex"})
    writer.write(tmp_path / "paper.pdf")
    eve_runner.attest_review(released.ref, tmp_path / "paper.pdf", "test suite", store=copy)
    with pytest.raises(eve_runner.ReleaseRefused) as refusal:
        eve_runner.write_release(released.ref, tmp_path / "out", store=copy)
    assert "leak scan: report.pdf holds a wire payload" in str(refusal.value)
    assert "leak scan: report.pdf holds the absolute path /home/someone/paper.tex" in str(refusal.value)
    assert not (tmp_path / "out").exists()


def experiment(model, text="One two", **tables):
    header = {"schema": "eve.experiment.v1", "experiment": {"name": "trial"}, "model": {"path": str(model)}}
    return header | {"inputs": [{"id": "a", "text": text}], **tables}


def test_weights_left_in_the_source_stop_a_release(released, store, secrets, publish, tmp_path, monkeypatch):
    files_under = code.files_under
    planted = {"eve_plugins/table.dat": secrets["rows in an npz"][0]}
    monkeypatch.setattr(
        code, "files_under", lambda root: files_under(root) | (planted if "plugins" in root.name else {})
    )
    with pytest.raises(eve_runner.ReleaseRefused, match=r"leak scan: .*table\.dat.* holds model weights"):
        try:
            code.forget_source()
            publish(store, eve_runner.run(experiment(released.model), store=store).ref, tmp_path)
        finally:
            code.forget_source()


def test_an_experiment_is_released_with_its_public_captures_and_reproduced(tiny_model, store, publish, tmp_path):
    rows = {"id": "embedded", "site": "residual-pre-attention", "layers": [0], "tokens": {"kind": "all-tokens"}}
    hidden = {"id": "hidden", "site": "mlp-output", "tokens": {"kind": "all-tokens"}, "private": True}
    model = tiny_model("llama")  # its first block's input is rows of its weights, and these letters' rows are adjacent
    release = publish(
        store, eve_runner.run(experiment(model, "abcd", captures=[rows, hidden]), store=store).ref, tmp_path
    )
    assert verify_file(release.zip).verdict == "verified"
    assert eve_runner.reproduce(release.zip, store=tmp_path / "other", inputs=[model]).verdict == "exact-semantic"


def test_a_private_capture_that_a_public_one_repeats_is_refused(released, store, tmp_path):
    tokens = {"kind": "all-tokens"}
    hidden = {"id": "hidden", "site": "residual-post-mlp", "layers": [0], "tokens": tokens, "private": True}
    shown = {"id": "shown", "site": "residual-pre-attention", "tokens": tokens}
    ref = eve_runner.run(experiment(released.model, captures=[hidden, shown]), store=store).ref
    with pytest.raises(LeakFound, match="activations of a private capture"):
        pack(store, [ref], tmp_path / "public.pack", public=True)


def test_another_runs_private_capture_that_an_edit_makes_public_is_refused(released, store, tmp_path):
    place = {"site": "residual-post-mlp", "layers": [0], "tokens": {"kind": "all-tokens"}}
    first = eve_runner.run(experiment(released.model, captures=[{"id": "a", "private": True, **place}]), store=store)
    source = {"kind": "capture-from-bundle", "bundle_path": first.ref, "capture_id": "a", "input_id": "a"}
    edits = [{"id": "edit", "operation": {"kind": "replace"}, "source": source, **place}]

    def publish(layer):
        shown = place | {"id": "shown", "site": "residual-pre-attention", "layers": [layer]}
        spec = experiment(released.model, "Six ten", interventions=edits, captures=[shown])
        return pack(store, [eve_runner.run(spec, store=store).ref], tmp_path / f"{layer}.pack", public=True)

    assert publish(2).withheld
    with pytest.raises(LeakFound, match="activations of a private capture"):
        publish(1)


def test_a_path_in_a_prompt_is_refused_unless_allowed(released, store, publish, tmp_path):
    ref = eve_runner.run(experiment(released.model, "Posted in /r/science today"), store=store).ref
    with pytest.raises(eve_runner.ReleaseRefused, match="the absolute path /r/science"):
        publish(store, ref, tmp_path)
    assert eve_runner.write_release(ref, tmp_path / "out", store=store, allow=["/r/science"]).verdict == "released"


def test_a_wholly_private_experiment_has_no_release(released, store, publish, tmp_path):
    ref = eve_runner.run(experiment(released.model, output={"private": True}), store=store).ref
    with pytest.raises(eve_runner.EveError, match="private as a whole"):
        publish(store, ref, tmp_path)
    assert pack(store, [ref], tmp_path / "public.pack", public=True).withheld


def test_a_public_copy_of_a_file_added_as_private_is_refused(store, tmp_path):
    for name in ("secret", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.bin").write_bytes(name.encode() + random.Random(0).randbytes(1000))
        add(store, tmp_path / name, name, public=name == "open")
    with pytest.raises(LeakFound, match=r"open\.bin.* holds private data"):
        pack(store, ["secret", "open"], tmp_path / "public.pack", public=True)


@pytest.mark.parametrize("stride", [WINDOW, 5 * WINDOW])
def test_a_stretch_of_the_stated_length_is_found_at_any_offset(stride):
    rng, index = random.Random(0), Fingerprints()
    private = rng.randbytes(1 << 16)
    index.add("secret", memoryview(private), stride)
    index.add("zeros", memoryview(bytes(4096)), stride)
    for start in range(0, 3 * stride, 37):
        padding = rng.randbytes(rng.randrange(300)) + bytes(500)
        assert index.labels_in(padding + private[start:][: stride + WINDOW] + padding) == {"secret"}
    assert not index.labels_in(rng.randbytes(1 << 20))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("/home/a/b", True),
        ('{"x":"line\\n/tmp/run/x"}', True),
        ("<td>/scratch/x</td>", True),
        ("file:///Users/a/x.pdf", True),
        (r"in C:\Users\me\model", True),
        (r'"C:\\Users\\me"', True),
        *[(it, True) for it in ("path:/home/a", "a@host:/home/a", "host:/srv/a", "{/home/a}", "</home/a>")],
        *[
            (it, True)
            for it in ("PATH=/usr/bin:/home/a/bin", "cc -I/home/a", "-I/home/a", r'"\/home\/a"', "~/a", "at ~/.lab/a")
        ],
        *[(it, True) for it in ("C:/Users/a", r"C:\Users\a", r"c:\users\a", r'"C:\\Users\\a"', "D:/lab/a")],
        *[(it, True) for it in (r"\\server\a", r"on \\nas.lab\team", r'"\\\\nas\\team"', "https://a.org,/home/a")],
        *[(it, False) for it in ("https://a.org:8080/home/a", "https://a.org/~/a?b=/home/a", "s3://bucket/a/b")],
        *[(it, False) for it in ("~/.netrc.", "~/.cache/huggingface", "~5/10 or ~/ so", "hm :/ on/off", "{a}/b/c")],
        *[(it, False) for it in (r'"\\alpha\\beta \\item\nnext"', r"a \\ \hline", r"\\w\d", "**/data/a", "3:4/5/6")],
        *[(it, True) for it in ("\x1b[1m/srv/a\x1b[0m", "at\x1b[1m/srv/a", "/srv/\x1b[31ma", r'"\u001b[1m/srv/a"')],
        *[
            (it, True)
            for it in ("路径/srv/a", "见\uff1a/实验/a", r"在D:\lab\alice", "│~/a", "~alice/data", "//nas/alice/x")
        ],
        *[(it, True) for it in (r"d:\work\alice", "ssh://a@host/home/alice", "sqlite:////srv/db", "/usr/home/a")],
        *[
            (it, False)
            for it in ("是/否/未知", "~mask/2", "7 //2/3", 'src="//cdn.a.org/x.js"', "-//W3C//DTD", "//a b/c")
        ],
        *[(it, False) for it in (r"$f:\Omega\to$", r"in y:\nfoo\nbar", "ssh://git@a.org/lab/x", "s3://lab/data/a")],
        *[(it, False) for it in ("sqlite:///runs/a.db", "\x1b[1mloss\x1b[0m/token", "\x1b[1mand\x1b[0m or")],
        ("user@gpu-3:", True),
        ("gpu-3.lab.example", True),
        ("https://example.org/a/b", False),
        ("and/or 1/2/3 runs/demo/original </td></tr> a / b", False),
        ("#!/usr/bin/env python", False),
        (r'"Q:\n\nA:\nyes\nno"', False),
        ("gpu-31 my-gpu-3 localhost", False),
    ],
)
def test_what_counts_as_a_path_or_a_host(text, found):
    assert bool(list(Places([], ["gpu-3.lab.example", "localhost"]).in_text(text))) == found


def test_a_host_with_an_ordinary_word_for_a_name_stops_nothing(released, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "runner")
    assert pack(released.store, [released.ref], tmp_path / "public.pack", public=True).objects


@pytest.fixture(scope="module")
def keys():
    """As another library writes them."""
    edwards, curve = ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256R1())
    modulus, plain, locked = rsa.generate_private_key(65537, 2048), NoEncryption(), BestAvailableEncryption(b"word")
    forms = [(key, PrivateFormat.PKCS8) for key in (edwards, curve, modulus)]
    forms += [(key, PrivateFormat.TraditionalOpenSSL) for key in (curve, modulus)]
    ways = [(Encoding.PEM, plain), (Encoding.PEM, locked), (Encoding.DER, plain)]
    private = [key.private_bytes(encoding, form, lock) for key, form in forms for encoding, lock in ways]
    private.append(pem := edwards.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, plain))
    private += [json.dumps({"key": pem.decode()}).encode(), b"\0" + pem.replace(b"\n", b"\r\n"), base64.b64encode(pem)]
    short, encrypted = private[:2]
    for pem in (short, encrypted, private[13]):  # the last has headers of its own
        around = [(b"// ", b""), (b"-", b""), (b"12:00:01 INFO ", b""), (b'    b"', b'\\n"'), (b"<p>", b"</p>")]
        private += [b"".join(start + it + end + b"\n" for it in pem.splitlines()) for start, end in around]
        private += [pem.decode().encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be")]
        private += [base64.b64encode(pem), base64.encodebytes(pem)]
    private.append(b"KEY=" + short.splitlines()[1])
    public = [
        key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)
        for key in (edwards, curve, modulus)
        for encoding in (Encoding.PEM, Encoding.DER)
    ]
    prose = b"Between -----BEGIN PRIVATE KEY----- and -----END PRIVATE KEY-----, unlike\n" + public[0]
    return private, [*public, b"It starts with -----BEGIN PRIVATE KEY----- and then has the key.", prose]


@pytest.fixture
def pack_bytes(store, tmp_path):
    def pack_publicly(data):
        name = hashlib.sha256(data).hexdigest()
        with store.transaction() as tx:
            tx.create_ref(name, tx.put_bytes(data))
        return pack(store, [name], tmp_path / name, public=True)

    return pack_publicly


@pytest.mark.parametrize(
    "data",
    [
        "café /srv/élise/x".encode("latin-1"),
        b"at /srv/lab/x\0",
        b"name\0\0\0\0/srv/lab" + bytes(9999),
        "これは日本語の記録です /srv/lab/x".encode() + b"\0",
        *("at D:\\lab\\alice\r\n".encode(it) for it in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        b"A log\n" + "that goes on at /srv/lab".encode("utf-16-le"),
        random.Random(0).randbytes(999) + b"\0/home/alice\0",
    ],
    ids=lambda data: hashlib.sha256(data).hexdigest()[:6],
)
def test_a_path_is_found_in_any_encoding(pack_bytes, data):
    with pytest.raises(LeakFound, match=r"holds the absolute path (/srv/|D:|/home/alice)"):
        pack_bytes(data)


def test_arrays_of_numbers_are_not_read_as_text():
    values = np.random.default_rng(0).normal(size=20_000)
    for array in (values, np.abs(values), np.maximum(values, 0), 30 * values + 128):
        bfloat16 = array.astype("f4").view("u4") >> 16
        forms = [*(array.astype(it) for it in ("f2", "f4", "f8")), bfloat16.astype("u2"), bfloat16 << 16]
        assert [as_text(it.tobytes()) for it in forms] == [None] * 5


def test_a_secret_across_the_cut_between_two_blobs_is_found(pack_bytes, keys):
    def across(data):
        return b"\n" * ((4 << 20) - len(data) // 2) + data + b"\n" * 99

    for data, words in [(keys[0][1], "a private key"), (b"/srv/a/b", "the absolute path /srv/a/b")]:
        with pytest.raises(LeakFound, match=f"holds {words}"):
            pack_bytes(across(data))


def test_a_private_key_is_refused_and_a_public_one_is_not(pack_bytes, keys, tmp_path):
    own = create_key(tmp_path / "key")
    for data in [*keys[0], own.private_file.read_bytes()]:
        with pytest.raises(LeakFound, match="holds a private key"):
            pack_bytes(data)
            pytest.fail(f"{data[:99]} went through")
    assert all(pack_bytes(data).objects for data in [*keys[1], own.public_file.read_bytes()])


@pytest.mark.parametrize(
    ("name", "dtype", "lost"),
    [("v.npy", "f32", ()), ("v.safetensors", "f16", ["rows"]), ("v.npy", "f32", ["rows", "file"])],
)
def test_a_vector_file_that_a_capture_copies_is_refused(tiny_model, store, tmp_path, name, dtype, lost):
    values, path = np.random.default_rng(0).normal(size=32).astype("f4"), tmp_path / name
    np.save(path, values) if name.endswith(".npy") else save_file({"v": values}, path)
    place = {"site": "residual-post-mlp", "layers": [0], "tokens": {"kind": "prompt-final"}}
    source = {"kind": "vector-file", "path": str(path)}
    edits = [{"id": "edit", "operation": {"kind": "replace"}, "source": source, **place}]
    shown = place | {"id": "shown", "site": "residual-pre-attention", "dtype": dtype}
    copied, mixed = (
        eve_runner.run(experiment(tiny_model("llama"), interventions=edits, captures=[it]), store=store).ref
        for it in (shown | {"layers": [1]}, shown | {"layers": [2]})
    )
    if "rows" in lost:
        gc(store, wait=0)
    if "file" in lost:
        path.unlink()
    with pytest.raises(LeakFound, match="holds the values of a vector file"):
        pack(store, [copied], tmp_path / "public.pack", public=True)
    assert pack(store, [mixed], tmp_path / "public.pack", public=True).objects


@pytest.mark.parametrize("secret", ["vector", "lost vector", "capture"])
def test_what_a_run_withholds_is_refused_at_the_end_of_a_chain_of_runs(tiny_model, store, tmp_path, secret):
    np.save(path := tmp_path / "v.npy", np.random.default_rng(0).normal(size=32).astype("f4"))
    before = {"site": "residual-post-mlp", "layers": [0], "tokens": {"kind": "prompt-final"}}
    shown = before | {"id": "shown", "site": "residual-pre-attention", "layers": [1, 2]}

    def run(text, **tables):
        return eve_runner.run(experiment(tiny_model("llama"), text, **tables), store=store).ref

    def replacing(place, source):
        return [place | {"id": "edit", "operation": {"kind": "replace"}, "source": source}]

    def taking(ref, layer):
        source = {"kind": "capture-from-bundle", "bundle_path": ref, "capture_id": "shown", "input_id": "a"}
        return replacing(shown | {"layers": [layer]}, source)

    if secret == "capture":
        first = run("One", captures=[before | {"id": "hidden", "private": True}, shown])
    else:
        first = run(
            "One", captures=[shown], interventions=replacing(before, {"kind": "vector-file", "path": str(path)})
        )
    idle = {"layers": [1], "tokens": before["tokens"], "operation": {"kind": "zero"}}  # so block 1 passes its input on
    skipping = [idle | {"id": site, "site": site} for site in ("attention-output", "mlp-output")]
    second = run("Two", captures=[shown], interventions=taking(first, 1) + skipping)
    mixed, third = (run("Six", interventions=taking(second, layer)) for layer in (1, 2))
    if secret == "lost vector":
        gc(store, wait=0)
        path.unlink()
    for ref in (second, third):
        with pytest.raises(LeakFound, match="private capture" if secret == "capture" else "values of a vector file"):
            pack(store, [ref], tmp_path / "public.pack", public=True)
    assert pack(store, [mixed], tmp_path / "public.pack", public=True).objects


def test_a_release_refuses_a_private_file_but_not_what_eve_made_or_ships(tiny_model, store, publish, tmp_path):
    rows = {"id": "rows", "site": "mlp-output", "tokens": {"kind": "all-tokens"}}
    ref = eve_runner.run(experiment(tiny_model("llama"), captures=[rows]), store=store).ref
    eve_runner.export(ref, tmp_path / "export", store=store)
    add(store, tmp_path / "export", "export")
    add(store, Path(eve_runner.__file__).parent, "installation")
    writer = PdfWriter(clone_from=publish(store, ref, tmp_path).pdf)
    (tmp_path / "patients.csv").write_bytes(b"Ann,positive")
    add(store, tmp_path / "patients.csv", "patients")
    writer.add_attachment("table.csv", b"Ann,positive")
    writer.write(tmp_path / "paper.pdf")
    eve_runner.attest_review(ref, tmp_path / "paper.pdf", "test suite", store=store)
    with pytest.raises(eve_runner.ReleaseRefused, match=r"report\.pdf holds a copy .* private under patients"):
        eve_runner.write_release(ref, tmp_path / "out", store=store)
    assert eve_runner.write_release(ref, tmp_path / "out", store=store, allow=["patients"]).verdict == "released"
