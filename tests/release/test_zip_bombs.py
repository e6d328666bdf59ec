"""Small ZIPs that stand for much more than they hold."""

import json
import struct
import subprocess
import sys
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, ZipFile

SCRIPT = """if True:
    import json, resource, sys, eve_store, eve_runner.release.opening
    pages = int(open("/proc/self/statm").read().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (32 << 20),) * 2)
    print(json.dumps([eve_store.verify_file(it).failures[0].detail for it in sys.argv[1:]]))
"""


def bomb(path, method, megabytes, declared=None, stored=None):
    with ZipFile(path, "w", method) as archive, archive.open("index.json", "w") as member:
        member.writelines([bytes(1 << 20)] * megabytes)
    data = bytearray(path.read_bytes())
    directory = data.rindex(b"PK\x01\x02")
    for offset, size in ((20, stored), (24, declared)):
        if size is not None:
            struct.pack_into("<I", data, directory + offset, size)
    path.write_bytes(data)
    return path


def test_each_is_refused_by_name_in_little_memory(tmp_path):
    cases = {
        bomb(tmp_path / "bzip2", ZIP_BZIP2, 48, declared=100): "method 12",
        bomb(tmp_path / "lzma", ZIP_LZMA, 1): "method 14",
        bomb(tmp_path / "honest", ZIP_DEFLATED, 80): "past the limit",
        bomb(tmp_path / "understated", ZIP_DEFLATED, 48, declared=100): "index.json cannot be read: Bad CRC",
        bomb(tmp_path / "overstated", ZIP_DEFLATED, 1, declared=2 << 20): "the size that it declares",
        bomb(tmp_path / "stored", ZIP_STORED, 1, declared=1 << 31): "the size that it declares",
        bomb(tmp_path / "beyond", ZIP_STORED, 1, declared=1 << 31, stored=1 << 31): "more bytes than it has",
    }
    done = subprocess.run([sys.executable, "-c", SCRIPT, *cases], stdout=subprocess.PIPE, check=True)
    for expected, detail in zip(cases.values(), json.loads(done.stdout), strict=True):
        assert expected in detail
