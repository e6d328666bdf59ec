"""A verifier of stores, packs and remotes that follows docs/formats.md and imports nothing of Eve's."""

import base64
import json
import math
import re
import struct
from hashlib import sha256
from urllib.parse import unquote_to_bytes

import zstandard
from blake3 import blake3
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

BLOB = 4 << 20


class Bad(Exception):
    pass


def need(condition, fault):
    if not condition:
        raise Bad(fault)


def spell(value):
    def whole(item):
        if isinstance(item, dict):
            return {key: whole(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [whole(inner) for inner in item]
        if isinstance(item, int | float) and not isinstance(item, bool):
            return int(item) if item == int(item) and -(2**63) <= item < 2**64 else float(item)
        return item

    return json.dumps(whole(value), sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def parse(data):
    need(spell(value := json.loads(data)) == data, "not canonical")
    return value


def unseal(data):
    line = data.split(b"\n")[0]
    need(data == line + b"\n" + blake3(line).hexdigest().encode() + b"\n", "seal")
    return parse(line)


def escape(text):
    raw = text.encode()

    def plain(at, byte):
        edge = (at == 0 and byte in b".-") or (at == len(raw) - 1 and byte in b".")
        return byte in b"abcdefghijklmnopqrstuvwxyz0123456789._-" and not edge

    return "".join(chr(byte) if plain(at, byte) else f"%{byte:02x}" for at, byte in enumerate(raw))


def inflate(frame, length):
    need(zstandard.frame_content_size(frame) == length, "declared length")
    return zstandard.decompress(frame)


def decode(codec, stored, length):
    if codec == 0:
        return stored
    body = stored[16:]
    need(blake3(body).digest()[:16] == stored[:16], "frame checksum")
    if codec == 1:
        return inflate(body, length)
    need(codec in (2, 4, 8), "codec")
    planes, elements, bits = [], length // codec, 8 * codec
    for _ in range(codec):
        end = 4 + int.from_bytes(body[:4], "little")
        planes.append(body[4:end] if end - 4 == elements else inflate(body[4:end], elements))
        body = body[end:]
    rotated = (int.from_bytes(bytes(element), "little") for element in zip(*planes, strict=True))
    return b"".join((number >> 1 | (number & 1) << bits - 1).to_bytes(codec, "little") for number in rotated)


def read_pack(data):
    """Its objects by id, and its manifest."""
    count, manifest_length = struct.unpack("<QQ", data[-48:-32])
    manifest_at = len(data) - 48 - manifest_length
    table_at = manifest_at - 40 * count
    need(data[:12] == b"EVEPACK\n\1\0\0\0" and table_at >= 12, "header")
    need(blake3(data[:12] + data[table_at:-32]).digest() == data[-32:], "pack checksum")
    objects, rows, at = {}, [], 12
    while at < table_at:
        codec, stored, length = struct.unpack_from("<BII", data, at)
        found = decode(codec, data[at + 9 : at + 9 + stored], length)
        need(stored <= length == len(found), "length")
        objects[sha256(found).hexdigest()] = found
        rows.append(sha256(found).digest() + struct.pack("<Q", at))
        at += 9 + stored
    need(at == table_at and b"".join(sorted(rows)) == data[table_at:manifest_at], "table")
    return objects, parse(data[manifest_at:-48]) if manifest_length else None


def verify_pack(path):
    objects, manifest = read_pack(path.read_bytes())
    need(manifest["kind"] == "eve.pack-manifest.v1", "manifest")
    return Graph(objects, manifest["refs"]).verify()


def verify_store(folder):
    need(unseal((folder / "format").read_bytes()) == {"kind": "eve.store.v1"}, "format")
    objects, refs = {}, []
    for path in [*folder.glob("packs/*.pack"), *folder.glob("packs/*.retired")]:
        objects |= read_pack(path.read_bytes())[0]
    for path in folder.glob("refs/[!.]*"):
        ref = unseal(path.read_bytes())
        flat = ref["name"].replace("/", "+")
        short = f"{flat[:128]}={sha256(ref['name'].encode()).hexdigest()}"
        need(path.name == (flat if len(flat) <= 240 else short), "file name")
        if not (folder / "dropped" / path.name).exists():
            lenient = ref["withheld"] or (folder / "evicted" / path.name).exists()
            if (held := folder / "held" / path.name).exists() and not (folder / "orphaned" / path.name).exists():
                listed = held.read_bytes()
                need(not listed or objects.keys() >= set(unseal(listed)["ids"]), "held")
                lenient = lenient and bool(listed)
            refs.append(ref | {"withheld": lenient})
    return Graph(objects, refs).verify()


def verify_remote(folder):
    need(unseal((folder / "format").read_bytes()) == {"kind": "eve.remote.v1"}, "format")
    objects, refs, previous = {}, {}, ""
    for number, path in enumerate(sorted(folder.glob("pushes/[!.]*")), 1):
        push = unseal(path.read_bytes())
        need(path.name == f"{number:08}" and push["previous"] == previous, "order of pushes")
        previous = sha256(path.read_bytes()).hexdigest()
        for pack in push["packs"]:
            data = (folder / "packs" / f"{pack['sha256']}.evepack").read_bytes()
            need((sha256(data).hexdigest(), len(data)) == (pack["sha256"], pack["size"]), "pack's name")
            objects |= read_pack(data)[0]
            for digest, at, length in struct.iter_unpack("<32sII", base64.b64decode(pack["objects"])):
                codec, _, size = struct.unpack_from("<BII", data, at)
                need(sha256(decode(codec, data[at + 9 : at + length], size)).digest() == digest, "place")
        for ref in push["refs"]:
            need(refs.get(ref["name"], ref)["target"] == ref["target"], "moved ref")
            refs[ref["name"]] = ref
    return Graph(objects, list(refs.values())).verify()


def links(value):
    if isinstance(value, dict) and "$link" in value:
        need(value.keys() == {"$link", "private", "size", "type"}, "link")
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [link for item in items for link in links(item)]


class Graph:
    def __init__(self, objects, refs):
        self.objects, self.refs = objects, refs

    def verify(self):
        """The target of each ref, by name."""
        for ref in self.refs:
            self.visit(ref["target"], ref["withheld"], False)
            if match := re.search(r"(?:^|/)signatures/([0-9a-f]{64})/([0-9a-f]{64})$", ref["name"]):
                signature = self.record(ref["target"])
                need((signature["subject"], signature["key"]) == match.groups(), "signature's ref")
        return {ref["name"]: ref["target"]["$link"] for ref in self.refs}

    def record(self, link):
        return parse(self.objects[link["$link"]])

    def visit(self, link, lenient, private):
        """Whether all that the link reaches is present."""
        private = private or link["private"]
        if link["$link"] not in self.objects:
            need(lenient and private, "missing")
            return False
        need(len(self.objects[link["$link"]]) == link["size"], "size")
        if link["type"] == "blob":
            return True
        record = self.record(link)
        whole = all([self.visit(child, lenient, private) for child in links(record)])  # noqa: C419 (visits them all)
        name, _, version = record["kind"].rpartition(".v")
        if name.startswith("eve.") and (check := getattr(self, "check_" + name[4:].replace("-", "_"), None)):
            need(version == "1", "version")
            check(link, record, whole)
        return whole

    def check_file(self, link, record, whole):
        sizes = [part["size"] for part in record["parts"] if part["type"] == "blob" and 0 < part["size"] <= BLOB]
        need(len(sizes) == len(record["parts"]) and sum(sizes) == record["size"], "parts")

    def check_content(self, link, record, whole):
        self.check_file(link, record, whole)
        if whole:
            joined = b"".join(self.objects[part["$link"]] for part in record["parts"])
            need(sha256(joined).hexdigest() == record["sha256"], "content's hash")

    def check_tensor(self, link, record, whole):
        bits = 8 if record["dtype"] == "bool" else int(re.search(r"\d+", record["dtype"])[0])
        self.check_file(link, record | {"size": math.prod(record["shape"]) * bits // 8}, whole)
        need(all(part["size"] == BLOB for part in record["parts"][:-1]), "cuts")

    def check_directory(self, link, record, whole):
        names = [*record["files"], *record["folders"]]
        for name in map(unquote_to_bytes, names):
            need(name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name, "file name")
        need(len(set(names)) == len(names) and set(record["executable"]) <= set(record["files"]), "names")
        need(not (names and record["shards"]), "shards")
        if whole:
            below = [self.record(child) for child in (*record["folders"].values(), *record["shards"].values())]
            files = [file if file["type"] == "blob" else self.record(file) for file in record["files"].values()]
            need(record["count"] == len(names) + sum(child["count"] for child in below), "count")
            need(record["size"] == sum(child["size"] for child in below + files), "size")
            if any(ref["target"] == link for ref in self.refs):
                self.check_shards(record, "")
            for folder in record["folders"].values():
                self.check_shards(self.record(folder), "")

    def check_shards(self, record, digits):
        names = [*record["files"], *record["folders"]]
        need(all(sha256(name.encode()).hexdigest().startswith(digits) for name in names), "wrong shard")
        for digit, shard in record["shards"].items():
            self.check_shards(self.record(shard), digits + digit)

    def check_journal_entry(self, link, record, whole):
        stage = [record["name"], record["replication"], record["stage"]]
        event = f"resume-{record['number']}" if record["event"] == "resume" else record["event"]
        name = "/".join(["", "journals", *map(escape, stage), event])
        holders = [ref for ref in self.refs if f"/{ref['name']}".endswith(name)]
        need(any(ref["target"]["$link"] == link["$link"] for ref in holders), "journal's ref")
        if record["event"] != "start":
            (earlier,) = map(self.record, record["after"])
            need([earlier["name"], earlier["replication"], earlier["stage"]] == stage, "chain")
            need(earlier["event"] != "result" and record["number"] in (0, earlier["number"] + 1), "chain")

    def check_signature(self, link, record, whole):
        message = f"eve.signature.v1 {record['subject_type']} {record['subject']}".encode()
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(record["key"]))
            key.verify(bytes.fromhex(record["signature"]), message)
        except InvalidSignature:
            raise Bad("signature") from None
