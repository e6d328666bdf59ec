"""Random sequences of operations, against a store modelled as a few dicts."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from store import independent
from store.samples import Note, blob, failed, remember

import eve_store as eve
from eve_store import Nondeterminism, RefExists, Store, catalog, link_to

CONTENTS = [bytes([number]) * 50 for number in range(6)]
names = st.sampled_from(["a", "a/b", "b", "c", "d", "e", "f", "g"])
contents = st.lists(st.sampled_from(CONTENTS), max_size=3, unique=True)
keys = st.sampled_from(["x", "y", "z"])
has_refs = precondition(lambda self: self.refs)


def note_of(public, private):
    return Note("", (*map(blob, public), *(blob(data).as_private() for data in private)))


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.store, self.other = Store(self.folder / "store"), Store(self.folder / "store")
        with self.store.hold():
            self.refs, self.taken, self.evicted, self.memo = {}, set(), set(), {}

    def teardown(self):
        assert independent.verify_store(self.store.path).keys() == self.refs.keys()
        shutil.rmtree(self.folder)

    def needed(self):
        held = [public + private * (name not in self.evicted) for name, (public, private) in self.refs.items()]
        return {data for blobs in held for data in blobs}

    def pick(self, data):
        return data.draw(st.sampled_from(sorted(self.refs)))

    def create(self, name, value, action):
        if name in self.taken:
            with pytest.raises(RefExists):
                action()
        else:
            action()
            self.taken.add(name)
            self.refs[name] = value

    @rule(name=names, public=contents, private=contents)
    def write(self, name, public, private):
        def action():
            with self.store.transaction() as transaction:
                for data in public + private:
                    transaction.put_blob(data)
                transaction.create_ref(name, transaction.put_record(note_of(public, private)))

        self.create(name, (public, private), action)

    @rule(name=names, data=st.sampled_from(CONTENTS))
    def abandon(self, name, data):
        with pytest.raises((ZeroDivisionError, RefExists)), self.store.transaction() as transaction:
            transaction.create_ref(name, transaction.put_blob(data))
            raise ZeroDivisionError

    @rule(key=keys, data=st.sampled_from(CONTENTS))
    def remember(self, key, data):
        if self.memo.setdefault(key, data) == data:
            remember(self.store, key, data)
        else:
            with pytest.raises(Nondeterminism):
                remember(self.store, key, data)

    @has_refs
    @rule(data=st.data(), name=names)
    def tag(self, data, name):
        if (source := self.pick(data)) not in self.evicted:
            self.create(name, self.refs[source], lambda: eve.tag(self.store, source, name))

    @has_refs
    @rule(data=st.data())
    def drop(self, data):
        eve.drop(self.store, name := self.pick(data))
        del self.refs[name]

    @has_refs
    @rule(data=st.data())
    def evict(self, data):
        eve.evict(self.store, name := self.pick(data), wait=0)
        self.evicted.add(name)
        doomed = set(self.refs[name][1]) - self.needed()
        self.memo = {key: value for key, value in self.memo.items() if value not in doomed}
        assert not any(self.store.has(blob(value)) for value in doomed)

    @has_refs
    @rule(data=st.data(), by_remote=st.booleans())
    def travel(self, data, by_remote):
        name, prefix = self.pick(data), f"copy{len(self.taken)}"
        if name in self.evicted:
            return
        if by_remote:
            eve.push(self.store, self.folder / "remote", [name], public=False)
            eve.pull(self.store, self.folder / "remote", [name], prefix=prefix)
        else:
            eve.unpack(self.store, eve.pack(self.store, [name], self.folder / prefix, everything=True).path, prefix)
        self.create(f"{prefix}/{name}", self.refs[name], lambda: None)

    @rule(forget_memo=st.booleans())
    def gc(self, forget_memo):
        assert not eve.gc(self.store, forget_memo=forget_memo, wait=0).deferred
        if forget_memo:
            self.memo.clear()
        assert {data for data in CONTENTS if self.store.has(blob(data))} == self.needed() | set(self.memo.values())

    @rule()
    def repack(self):
        assert eve.repack(self.store).packs_after <= 1

    @rule()
    def change_hands(self):
        self.store, self.other = self.other, self.store

    @rule()
    def lose_the_indexes(self):
        shutil.rmtree(self.store.path / "indexes", ignore_errors=True)
        self.store, self.other = Store(self.store.path), Store(self.store.path)

    @invariant()
    def agrees(self):
        expected = {name: link_to(note_of(*value)) for name, value in self.refs.items()}
        assert {ref.name: ref.target for ref in self.store.refs.entries()} == expected
        assert all(self.store.read(blob(data)) == data for data in self.needed())
        for key in "xyz":
            output = link_to(Note(key, (blob(self.memo[key]),))) if key in self.memo else None
            assert self.store.memo.get(key) == output
        assert not failed(eve.verify_all(self.store))


def test_the_store_agrees_with_its_model(monkeypatch, unsynced, install):
    monkeypatch.setattr(catalog, "_MERGE_AT", 3)
    quick = settings(
        max_examples=40,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
