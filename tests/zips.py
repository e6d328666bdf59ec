"""Changing a release as anyone who holds its ZIP could."""

import hashlib
import json
from zipfile import ZipFile


def rewritten(release, path, change, reindex=False):
    """The release with changed members. With `reindex`, both indices are forged to match."""
    with ZipFile(release.zip) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    if reindex:
        index, _ = json.loads(members.pop("index.json")), members.pop("SHA256SUMS")
        unlisted = {name: members.pop(name) for name in ["signature.json"] if name in members}
        index["files"] = {name: {"size": len(it), "sha256": sha256(it)} for name, it in members.items()}
        members["index.json"] = json.dumps(index).encode()
        members["SHA256SUMS"] = "".join(f"{sha256(members[name])}  {name}\n" for name in sorted(members)).encode()
        members |= unlisted
    with ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def replacing(prefix, old, new):
    def change(members):
        name = next(name for name, data in members.items() if name.startswith(prefix) and old in data)
        members[name] = members[name].replace(old, new, 1)

    return change
