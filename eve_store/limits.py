"""Sets bounds on what a store accepts. They sit far above real use, and are checked before memory is allocated."""

import os
import re

from eve_store.errors import InvalidInput

BLOB_BYTES = 4 << 20
RECORD_BYTES = 32 << 20
RECORD_NESTING = 64
CONTENT_BYTES = 1 << 40
TENSOR_AXES = 32
PACK_OBJECTS = 10_000_000
TREE_ENTRIES = 10_000_000
TREE_NESTING = 200
REF_NAME_BYTES = 1024
CHECKSUMMED_FILE_BYTES = 64 << 10
REMOTE_PACK_BYTES = 64 << 20
PUSH_BYTES = 256 << 20
EXPANSION_BYTES = 8 << 30
EXPANSION_RATIO = 1000
RECORD_WEIGHT = 32  # Parsing a byte costs about this much more than hashing it.


def from_environment(variable: str, default: int) -> int:
    """Read a size in bytes from an environment variable; K, M, G and T are powers of 1024."""
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) ?([KMGT]?)I?B?", text.upper())
    if not match:
        raise InvalidInput(f"{variable} is {text!r}; give a size such as 500M or 20G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))
