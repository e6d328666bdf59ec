"""Seeded mutations whose checksums and ids are made true again, so that they reach the parsers."""

import random
from contextlib import suppress

import numpy as np
from blake3 import blake3
from store import independent
from store.samples import failed, forge_pack, put_note, put_run, write_folder

import eve_store as eve
from eve_store import Damage, Store, StoreError
from eve_store.packs import codecs, packfile


def mutate(data, generator):
    at, length = generator.randrange(len(data) + 1), generator.choice([0, 1, 1, 2, 8, 40])
    elsewhere = data[generator.randrange(len(data)) :][:length] if data else b""
    return (
        data[:at]
        + generator.choice([b"", generator.randbytes(length), b"\xff" * length, elsewhere])
        + data[at + length :]
    )


def use(path, folder):
    """Everything that a reader of a stranger's pack does. Returns whether it was imported."""
    with suppress(StoreError):
        eve.verify_pack(path)
    with suppress(StoreError):
        eve.unpack(store := Store(folder / "store"), path)
        assert not failed(eve.verify_all(store))
    with suppress(StoreError), eve.open_pack(path) as view:
        for ref in view.refs.entries():
            for action in (
                lambda link: eve.show(view, link),
                lambda link: list(eve.cat(view, link)),
                lambda link: list(eve.cat(view, link, "a")),
                lambda link: eve.log(view, link.id),
                lambda link: eve.checkout(view, link, folder / "out"),
                lambda link: view.read_array(link),
                lambda link: view.read_array(link, np.s_[..., ::2]),
                lambda link: [eve.diff(view, link, view.resolve(id.hex())) for id in view.packs.ids_starting_with(b"")],
            ):
                with suppress(StoreError):
                    action(ref.target)
    return bool(Store(folder / "store").refs.names())


def test_mutated_packs_with_mended_checksums_raise_only_declared_errors(store, tmp_path, unsynced, install):
    path = tmp_path / "mutated.evepack"
    put_note(store, "run", b"raw", b"zstd" * 50)
    data, generator = eve.pack(store, ["run"], path).path.read_bytes(), random.Random(1)
    table_at = len(data) - 48 - int.from_bytes(data[-40:-32], "little") - 3 * 40
    imported = 0
    for number in range(600):
        body, table, manifest = data[12:table_at], data[table_at : table_at + 120], data[table_at + 120 : -48]
        parts = [body, table, manifest]
        parts[number % 3] = mutate(parts[number % 3], generator)
        trailer = parts[1] + parts[2] + packfile.COUNTS.pack(len(parts[1]) // 40, len(parts[2]))
        path.write_bytes(data[:12] + parts[0] + trailer + blake3(data[:12] + trailer).digest())
        imported += use(path, tmp_path / str(number))
    assert 0 < imported < 300


def test_mutated_compressed_bodies_raise_only_damage():
    generator, data = random.Random(2), np.arange(256, dtype="<u4").tobytes()
    for _ in range(2000):
        body = mutate(codecs._encode(generator.choice([1, 2, 4, 8]), data), generator)
        with suppress(Damage):
            codec = generator.choice([1, 2, 3, 4, 8])
            assert len(codecs.decompress(codec, blake3(body).digest(16) + body, len(data))) == len(data)


def test_mutated_records_with_true_ids_raise_only_declared_errors(store, tmp_path, unsynced, install):
    path = tmp_path / "mutated.evepack"
    put_run(store)
    eve.add(store, write_folder(tmp_path / "source", {"a": b"a", "b/c.safetensors": b"c"}), "data")
    eve.sign(store, "data", eve.create_key(tmp_path / "key").private_file)
    objects = independent.read_pack(eve.pack(store, ["demo", "data"], path, everything=True).path.read_bytes())[0]
    records = [independent.parse(data) for data in objects.values() if data.startswith(b"{")]
    by_kind = {
        record["kind"]: record
        for record in sorted(records, key=lambda record: (record.get("event", ""), record.get("count", 0)))
    }
    records = [by_kind[kind] for kind in sorted(by_kind)]
    links = [link for record in records if "nonce" not in record for link in independent.links(record)][:8]
    odd = [None, True, -1, 0, 1, 2**63, 0.5, "", "..", "é", "result", [], [0], [[]], [2**40, 0], {}, {"$link": 1}]
    generator = random.Random(3)

    def changed(value):
        if isinstance(value, dict | list) and value and generator.random() < 0.85:
            key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value = value.copy()
            value[key] = changed(value[key])
            return value
        return generator.choice(odd + links)

    few = [data for data in objects.values() if b"nonce" not in data]
    imported = 0
    for number in range(500):
        record = generator.choice(records)
        data = independent.spell(changed(record)) if number % 4 else mutate(independent.spell(record), generator)
        imported += use(forge_pack(path, data, *few), tmp_path / str(number))
    assert 0 < imported < 250
