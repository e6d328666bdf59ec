"""Random sequences of operations, against a store modelled as a few dicts."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from store import independent
from store.samples import Note, blob, copy_over, failed, remember

import eve_store as eve
from eve_store import Nondeterminism, OnlyCopy, RefExists, Store, link_to
from eve_store.packs import pack_index

CONTENTS = [bytes([number]) * 50 for number in range(6)]
names = st.sampled_from(["a", "a/b", "b", "c", "d", "e", "f", "g"])
contents = st.lists(st.sampled_from(CONTENTS), max_size=3, unique=True)
keys = st.sampled_from(["x", "y", "z"])
has_refs = precondition(lambda self: self.refs)


def note_of(public, private):
    return Note("", (*map(blob, public), *(blob(data).as_private() for data in private)))


def put(store, name, public, private):
    with store.transaction() as transaction:
        for data in public + private:
            transaction.put_blob(data)
        transaction.create_ref(name, transaction.put_record(note_of(public, private)))


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.store, self.other = Store(self.folder / "store"), Store(self.folder / "store")
        with self.store.hold():
            self.refs, self.taken, self.evicted, self.memo = {}, set(), set(), {}
        self.present = set()  # the blobs in the store, needed or not
        self.lacking = set()  # the refs that may lack private objects
        self.renewed = set()  # the refs to which private objects have come since they were evicted or imported
        self.copies = []

    def teardown(self):
        assert independent.verify_store(self.store.path).keys() == self.refs.keys()
        shutil.rmtree(self.folder)

    def reached(self, but=()):
        """By the refs. Those named reach only their public blobs."""
        held = [public + private * (name not in but) for name, (public, private) in self.refs.items()]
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
            self.present.update(*value)

    @rule(name=names, public=contents, private=contents)
    def write(self, name, public, private):
        self.create(name, (public, private), lambda: put(self.store, name, public, private))

    @rule(name=names, data=st.sampled_from(CONTENTS))
    def abandon(self, name, data):
        with pytest.raises((ZeroDivisionError, RefExists)), self.store.transaction() as transaction:
            transaction.create_ref(name, transaction.put_blob(data))
            raise ZeroDivisionError

    @rule(key=keys, data=st.sampled_from(CONTENTS))
    def remember(self, key, data):
        if self.memo.setdefault(key, data) == data:
            remember(self.store, key, data)
            self.present.add(data)
        else:
            with pytest.raises(Nondeterminism):
                remember(self.store, key, data)

    @has_refs
    @rule(data=st.data(), name=names)
    def tag(self, data, name):
        if (source := self.pick(data)) not in self.lacking:
            self.create(name, self.refs[source], lambda: eve.tag(self.store, source, name))

    @has_refs
    @rule(data=st.data())
    def drop(self, data):
        eve.drop(self.store, name := self.pick(data))
        del self.refs[name]

    @has_refs
    @rule(data=st.data())
    def evict(self, data):
        name = self.pick(data)
        doomed = set(self.refs[name][1]) & self.present - self.reached(but={name, *self.evicted - self.renewed})
        if doomed:
            with pytest.raises(OnlyCopy):
                eve.evict(self.store, name)
        eve.evict(self.store, name, copies=[self.take_a_copy()], wait=0)
        self.evicted.add(name)
        self.lacking.add(name)
        self.renewed.discard(name)
        self.present -= doomed
        self.memo = {key: value for key, value in self.memo.items() if value not in doomed}

    def receive(self, name, whole, by_remote):
        """From a store that has all of it."""
        public, private = self.refs[name]
        sender = Store(folder := Path(tempfile.mkdtemp(dir=self.folder)) / "sender")
        folder.parent.chmod(0o755)  # or what comes from it would be kept apart, as its owner's alone
        put(sender, name, public, private)
        if by_remote:
            eve.pull(self.store, folder, public=not whole)
        else:
            sent = eve.pack(sender, [name], folder.with_name("pack"), public=not whole, everything=whole)
            eve.unpack(self.store, sent.path)
        self.present.update(public, private * whole)
        if self.present.issuperset(private):
            if name in self.lacking:
                self.renewed.add(name)
            self.lacking.discard(name)
            self.evicted.discard(name)
        elif self.present & set(private) - set(public):
            self.renewed.add(name)

    @rule(public=contents, private=contents, by_remote=st.booleans())
    def import_the_public_part(self, public, private, by_remote):
        self.taken.add(name := f"import{len(self.taken)}")
        self.refs[name] = public, private
        if set(private) - set(public):
            self.lacking.add(name)
        self.receive(name, False, by_remote)

    @precondition(lambda self: self.lacking & self.refs.keys())
    @rule(data=st.data(), by_remote=st.booleans())
    def import_the_whole(self, data, by_remote):
        self.receive(data.draw(st.sampled_from(sorted(self.lacking & self.refs.keys()))), True, by_remote)

    @rule()
    def copy(self):
        self.take_a_copy()

    def take_a_copy(self):
        path = copy_over(self.store.path, self.folder / f"backup{len(self.copies)}")
        whole = self.renewed - self.lacking
        self.copies.append((path, set(self.present), set(self.evicted), set(self.renewed), whole, dict(self.memo)))
        return path

    @precondition(lambda self: self.copies)
    @rule(data=st.data(), old_over_new=st.booleans())
    def go_on_with_the_union(self, data, old_over_new):
        path, present, evicted, renewed, whole, memo = data.draw(st.sampled_from(self.copies))
        if old_over_new:
            copy_over(path, self.store.path)
        else:
            union = copy_over(self.store.path, copy_over(path, self.folder / "union"))
            shutil.rmtree(self.store.path)
            union.rename(self.store.path)
        self.store, self.other = Store(self.store.path), Store(self.store.path)
        # Of two lists of what a ref has held, the one that was copied last stands.
        ours, theirs = self.renewed - self.lacking, whole
        whole = theirs | (ours - renewed) if old_over_new else ours | (theirs - self.renewed)
        imported = {ref.name for ref in self.store.refs.entries() if ref.withheld}
        self.present |= present
        self.evicted |= evicted
        self.renewed |= renewed
        self.lacking = (self.evicted | imported) - whole
        self.memo = self.memo | memo if old_over_new else memo | self.memo
        self.gc(forget_memo=False)

    @has_refs
    @rule(data=st.data(), by_remote=st.booleans())
    def travel(self, data, by_remote):
        name, prefix = self.pick(data), f"copy{len(self.taken)}"
        if name in self.lacking:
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
        self.present &= self.reached() | set(self.memo.values())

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
        assert {data for data in CONTENTS if self.store.has(blob(data))} == self.present
        assert all(self.store.read(blob(data)) == data for data in self.reached(but=self.lacking))
        assert {ref.name for ref in eve.list_refs(self.store) if ref.withheld} == self.lacking & self.refs.keys()
        for key in "xyz":
            output = link_to(Note(key, (blob(self.memo[key]),))) if key in self.memo else None
            assert self.store.memo.get(key) == output
        assert not failed(eve.verify_all(self.store))


def test_the_store_agrees_with_its_model(monkeypatch, unsynced, install):
    monkeypatch.setattr(pack_index, "_MERGE_AT", 3)
    quick = settings(
        max_examples=50,
        stateful_step_count=30,
        derandomize=True,
        phases=[Phase.generate],  # Shrinking a failure would take minutes.
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
