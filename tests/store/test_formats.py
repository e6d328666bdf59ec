"""The files in schemas/store. The vectors and the frozen samples are never rewritten: a new version adds its own."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import jsonschema
import msgspec
import pytest
from store import independent
from store.samples import failed, flip, read_folder

import eve_store as eve
from eve_store import Store, limits
from eve_store.disk.checksummed import encode_checksummed
from eve_store.objects.directories import spell_file_name
from eve_store.packs.codecs import decompress
from eve_store.refs.refs import Held

ROOT = Path(__file__).parents[2]
SCHEMAS = ROOT / "schemas" / "store"
FROZEN = SCHEMAS / "v1"
VECTORS = json.loads((SCHEMAS / "vectors.json").read_bytes())
CONTENTS = json.loads((FROZEN / "contents.json").read_bytes())


def test_the_schemas_describe_real_files():
    objects, manifest = independent.read_pack((FROZEN / "whole.evepack").read_bytes())
    values = [manifest, *(json.loads(data) for data in objects.values() if b'"kind":"eve.' in data)]
    for pattern in ("store/refs/*", "store/memo/*", "remote/pushes/*"):
        values += [independent.unseal(path.read_bytes()) for path in FROZEN.glob(pattern)]
    values.append(independent.unseal(encode_checksummed(Held(tuple(objects)))))
    report = msgspec.to_builtins(eve.verify_pack(FROZEN / "public.evepack"))
    by_kind = {value["kind"]: value for value in values} | {"verify-report": report}
    paths = list(SCHEMAS.glob("*.schema.json"))
    assert paths
    for path in paths:
        value = by_kind[path.name.removesuffix(".schema.json")]
        validator = jsonschema.Draft202012Validator(json.loads(path.read_bytes()))
        assert validator.is_valid(value) and not validator.is_valid({"kind": value.get("kind")})


def test_the_vectors_hold_here_and_independently():
    for given, spelled in VECTORS["canonical_json"]:
        assert eve.canonical(json.loads(given)) == independent.spell(json.loads(given)) == spelled.encode()
    for text, escaped in VECTORS["ref_components"]:
        assert eve.escape_name(text) == independent.escape(text) == escaped
    for name, spelled in VECTORS["file_names"]:
        assert spell_file_name(bytes.fromhex(name).decode(errors="surrogateescape")) == spelled
    for frame in VECTORS["frames"]:
        stored, data = bytes.fromhex(frame["stored"]), bytes.fromhex(frame["object"])
        assert decompress(frame["codec"], stored, len(data)) == data
        assert independent.decode(frame["codec"], stored, len(data)) == data


def test_the_frozen_samples_verify_independently():
    assert independent.verify_store(FROZEN / "store") == CONTENTS["refs"]
    assert independent.verify_remote(FROZEN / "remote") == CONTENTS["refs"]
    for name in ("whole.evepack", "public.evepack"):
        assert independent.verify_pack(FROZEN / name) == CONTENTS["refs"]


def test_the_independent_verifier_stands_alone_and_can_fail(tmp_path):
    assert "eve_store" not in Path(independent.__file__).read_text()
    path = Path(shutil.copy(FROZEN / "public.evepack", tmp_path))
    for offset in (0, 40, -2000, -100, -1):
        flip(path, offset)
        with pytest.raises(independent.Bad):
            independent.verify_pack(path)
        flip(path, offset)


@pytest.mark.parametrize("source", ["store", "whole.evepack", "remote"])
def test_the_frozen_samples_still_open(store, tmp_path, source):
    if source == "store":
        shutil.copytree(FROZEN / source, store.path)
        assert Store(store.path).memo.get("step")
    else:
        (eve.pull if source == "remote" else eve.unpack)(store, FROZEN / source)
    assert not failed(eve.verify_all(store))
    assert {ref.name: ref.target.id for ref in store.refs.entries()} == CONTENTS["refs"]
    assert not failed(eve.verify(store, "runs/demo", trusted_keys=[CONTENTS["key"]]))
    files = read_folder(eve.checkout(store, "files", tmp_path / "out").path)
    assert {name: hashlib.sha256(data).hexdigest() for name, data in files.items()} == CONTENTS["files"]
    assert store.read_array(store.resolve(eve.show(store, "runs/demo", "links/1").id)).tolist() == [
        [0, 1, 2],
        [3, 4, 5],
    ]
    assert eve.add(store, tmp_path / "out", "again").id == CONTENTS["refs"]["files"]


def test_the_documented_limits_are_the_real_ones():
    table = (ROOT / "docs" / "formats.md").read_text().partition("## Limits")[2]
    units = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
    stated = [int(n.replace(",", "")) * units[unit] for n, unit in re.findall(r"\| ([0-9][0-9,]*) ?([KMGT]iB)?", table)]
    assert sorted(stated) == sorted(value for name, value in vars(limits).items() if name.isupper())
