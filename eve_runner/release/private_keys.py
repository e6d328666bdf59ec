"""Recognising a private key. Each pattern needs the key itself, so that prose about keys passes."""

import re

_GAP = rb"(?:\s|\\+[rn]|<br>|[\"',+>#])"  # a line break, also as JSON, a page, a quoted mail or a program writes it
_PATTERNS = [
    # PEM, which Eve, OpenSSL, OpenSSH and PGP write, with any headers of its own.
    rb"-{4}[- ]BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?[- ]-{4}"
    rb"(?:%s{0,99}+[A-Za-z-]{1,30}: [^\n\\]{0,200}+){0,9}%s{0,99}+[A-Za-z0-9+/]{24}" % (_GAP, _GAP),
    rb"Private-Lines: [0-9]{1,4}%s{1,99}+[A-Za-z0-9+/]{24}" % _GAP,  # PuTTY
    rb"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    # In DER: PKCS #8 with an Edwards curve, RSA or another curve; PKCS #1; SEC 1.
    rb"\x02\x01\x00\x30(?:\x05\x06\x03\x2b\x65[\x6e-\x71]\x04"
    rb"|.\x06.\x2a\x86\x48(?:\x86\xf7\x0d\x01\x01|\xce\x3d\x02\x01))",
    rb"\x30\x82..\x02\x01\x00\x02\x82[\x01\x02]\x01\x00[\x80-\xff]",
    rb"\x02\x01\x01\x04(?:\x20.{32}|\x30.{48}|\x42.{66})\xa0.\x06",
    rb"openssh-key-v1\x00",
]
# Apart, each begins with a literal, which the search skips ahead to.
_KEYS = [re.compile(pattern, re.DOTALL) for pattern in _PATTERNS]


def holds_private_key(data: bytes) -> bool:
    return any(pattern.search(data) for pattern in _KEYS)
