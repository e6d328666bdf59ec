"""Altering one value of a stored run and sealing every id above it again, as the owner of a store can."""

import copy
import hashlib
import json
import re

import numpy as np

from eve_store import JournalEntry, Link, Ref, Store
from eve_store.objects.records import _spell_numbers, encode_plain
from eve_store.read.walk import walk
from eve_store.refs.names import entry_ref

ID = re.compile("[0-9a-f]{64}")
STORES_OWN = ("eve.tensor.v1", "eve.content.v1")


def encoded(value):
    return encode_plain(_spell_numbers(value))


def digest(data):
    return hashlib.sha256(data).hexdigest()


def altered(value):
    """Another value of the same type, not so far off that only a range would refuse it."""
    match value:
        case bool():
            return not value
        case int():
            return value + 1
        case float():
            return value + max(0.01, abs(value) / 20)
        case str():
            return digest(value.encode()) if ID.fullmatch(value) else value + "x"
    return 1


class Forger:
    def __init__(self, store, ref):
        self.store, self.ref, self.root = store, ref, store.resolve(ref)
        self.visits = {visit.link.id: visit for visit in walk(store, [self.root])}
        self.records = {
            id: json.loads(store.read(it.link)) for id, it in self.visits.items() if it.link.type == "record"
        }

    def leaves(self):
        """One of each kind under the result: the record's id, and the path within it. A tensor counts as one leaf."""
        found = {}

        def visit(id, value, path, kind):
            if isinstance(value, dict) and "$link" in value:
                record = self.records[value["$link"]]
                if record["kind"] in STORES_OWN:
                    found.setdefault(kind, (value["$link"], None))
                else:
                    visit(value["$link"], record, (), kind)
            elif isinstance(value, dict | list):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    # The keys of a list, and of a table of names, are no part of a leaf's kind.
                    named = isinstance(value, dict) and "/".join(kind[-1:]) not in self.BY_NAME
                    if key != "kind":
                        visit(id, item, (*path, key), (*kind, key if named else "*"))
            else:
                found.setdefault((*kind, type(value).__name__), (id, path))

        result = self.records[self.root.id]["result"]["$link"]
        visit(result, self.records[result], (), ())
        return {".".join(kind): place for kind, place in found.items()}

    BY_NAME = ("files", "sha256", "statistics", "candidates", "best_of_base", "generated", "tokens", "selections")

    def forge(self, folder, id, path):
        """A new store with the altered run, and its ref."""
        forged = Store(folder)
        with forged.transaction() as tx:
            records = dict(self.records)
            records[id] = copy.deepcopy(records[id])
            if path is None:
                records[id] = self._altered_bytes(tx, self.visits[id].link)
            else:
                holder = records[id]
                for key in path[:-1]:
                    holder = holder[key]
                before, holder[path[-1]] = holder[path[-1]], altered(holder[path[-1]])
                if isinstance(before, str) and ID.fullmatch(before) and before not in records:
                    records = {key: _renamed(it, {before: altered(before)}) for key, it in records.items()}
            sealed = _seal(records, self._unlinked())
            for visit in self.visits.values():
                if visit.link.type == "blob":
                    tx.put_blob(self.store.read(visit.link))
            links = {old: Link(digest(data), "record", len(data)) for old, data in sealed.items()}
            for data in sealed.values():
                tx.put_object(bytes.fromhex(digest(data)), data)
            refs = {self.ref.replace(self.root.id, links[self.root.id].id): links[self.root.id]}
            for old, record in self.records.items():
                if record["kind"] == "eve.journal-entry.v1":
                    refs[entry_ref(self.store.load(self.visits[old].link, JournalEntry))] = links[old]
            for name, link in refs.items():
                tx.add_ref(Ref(name, link, "2000-01-01T00:00:00.000000Z"), checked=True)
        return forged, next(iter(refs))

    def _altered_bytes(self, tx, link):
        scratch = Store(tx.store.path.with_name(tx.store.path.name + "-scratch"))
        with scratch.transaction() as other:
            if self.records[link.id]["kind"] == "eve.tensor.v1":
                values = self.store.read_array(link)
                first = values.flat[0].item()
                values.flat[0] = first + (1 if isinstance(first, int) else 0.05 * max(1, np.abs(values).max()))
                made = other.put_array(values)
            else:
                made = other.put_bytes(self.store.read_bytes(link)[:-1] + b"?")
        for part in scratch.parts(made):
            tx.put_blob(scratch.read(part))
        return json.loads(scratch.read(made))

    def _unlinked(self):
        """The sets of outputs that a trace names by id, which follow from the result."""
        found = {}
        for record in self.records.values():
            if record["kind"] == "eve.experiment-result.v1":
                for shard in record["shards"]:
                    for sets in ([shard["outputs"]], shard["points"]):
                        made = {"kind": "eve.output-sets.v1", "sets": sets}
                        found[digest(encoded(made))] = made
        return found


def _renamed(value, names):
    return json.loads(ID.sub(lambda match: names.get(match[0], match[0]), json.dumps(value)))


def _seal(records, unlinked):
    """The new bytes of each record, by its old id. Every mention of an id follows, and so does every step's key."""
    records, sealed = records | unlinked, {}

    def seal(id):
        if id not in sealed:
            record = follow(records[id])
            for step in record["steps"] if record["kind"] == "eve.trace.v1" else ():
                step["key"] = digest(encoded(step["recipe"]))
            sealed[id] = encoded(record)
        return sealed[id]

    def follow(value):
        if isinstance(value, dict):
            value, old = {key: follow(item) for key, item in value.items()}, value.get("$link")
            return value | {"size": len(sealed[old])} if old in records else value
        if isinstance(value, list):
            return [follow(item) for item in value]
        return digest(seal(value)) if isinstance(value, str) and value in records else value

    return {id: seal(id) for id in records}
