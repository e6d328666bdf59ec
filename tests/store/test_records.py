import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store import independent
from store.samples import Note, blob

from eve_store import InvalidInput, InvalidRecord, LimitExceeded, Record, canonical, escape_name, link_to
from eve_store.objects.records import links_in, parse
from eve_store.packs.tables import SortedTable
from eve_store.refs.names import check_name, spell_name

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
texts = st.text(max_size=6) | st.sampled_from(['{"$link":', ',"$link":', '"$link', "[[", "\\", '\\"'])
leaves = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(leaves | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8)


class Rate(Record, tag="lab.rate.v1", frozen=True):
    value: float = 1


def nested(depth):
    return b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b',"kind":"a.v1"}'


@seeded
@given(values)
def test_canonical_json_is_what_the_standard_library_gives(value):
    data = canonical({"kind": "a.v1", "value": value, "with": blob(b"x")})
    assert independent.parse(data)["value"] == value
    assert parse(data)["kind"] == "a.v1"
    assert links_in(data) == [blob(b"x")]


def test_an_id_is_the_sha256_of_the_canonical_bytes():
    assert link_to(Note("é")).id == hashlib.sha256('{"kind":"lab.note.v1","links":[],"text":"é"}'.encode()).hexdigest()


def test_equal_numbers_are_spelled_alike():
    assert link_to(Rate()) == link_to(Rate(1.0)) == link_to(Rate(np.float32(1)))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 2**64, {1: 0, "1": 0}, {"$link": 1}, "\ud800", object()])
def test_a_value_without_one_spelling_is_refused(value):
    with pytest.raises(InvalidRecord):
        canonical([value])


@pytest.mark.parametrize(
    "field",
    [b'1,"a":1', b" 1", b"1.0", b"-0", b"1e-5", b"0.10", b'"\\u0041"', b'"\\/"', b"NaN", b"1" + b"0" * 20, b'"\xff"'],
)
def test_other_spellings_are_not_records(field):
    with pytest.raises(InvalidRecord):
        parse(b'{"a":%s,"kind":"a.v1"}' % field)


@pytest.mark.parametrize("data", [b"[]", b"{}", b'{"kind":"a"}', b'{"kind":"A.v1"}', b'{"kind":"a.v1","b":1}'])
def test_a_record_has_sorted_keys_and_a_versioned_kind(data):
    with pytest.raises(InvalidRecord):
        parse(data)


@pytest.mark.parametrize("inner", [b'{"$link":"x"}', b'{"#":1,"$link":1}', canonical(blob(b"")).replace(b"blob", b"x")])
def test_the_reserved_key_is_only_for_links(inner):
    with pytest.raises(InvalidRecord, match="reserved"):
        links_in(b'{"a":%s,"kind":"a.v1"}' % inner)


def test_nesting_stops_at_the_stated_limit():
    assert parse(nested(64))
    assert parse(canonical({"kind": "a.v1", "text": "[" * 100}))
    for depth in (65, 66, 10**6):
        with pytest.raises(LimitExceeded):
            parse(nested(depth))


@seeded
@given(st.text(min_size=1, max_size=12))
def test_any_text_has_one_legal_spelling(text):
    name = escape_name(text)
    assert name == independent.escape(text) == check_name(name) == spell_name(name) == name.lower()


@pytest.mark.parametrize("name", ["", "A", "a//b", "../a", "a/.", "%61", "%2F", "a+b", "-a", "é", "a\n", "a" * 1025])
def test_other_ref_names_are_refused(store, name):
    with pytest.raises(InvalidInput), store.transaction() as transaction:
        transaction.create_ref(name, transaction.put_blob(b""))


@seeded
@given(st.lists(st.binary(max_size=3).map(lambda data: bytes(byte % 3 for byte in data)), max_size=120), st.data())
def test_a_table_finds_what_a_scan_finds(starts, data):
    rows = sorted(start.ljust(32, b"\1") + start.ljust(8, b"\0") for start in starts * 2)
    prefix = data.draw(st.sampled_from([b"\1\1", b"\2", *(row[:32] for row in rows)]))
    table = SortedTable(b"".join(rows), 0, len(rows), 40)
    assert table.starting_with(prefix) == [row for row in rows if row.startswith(prefix)]
