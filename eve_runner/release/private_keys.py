"""Recognising a private key. Each pattern needs the key itself, so that prose about keys passes."""

import binascii
import re
from collections.abc import Iterator

_GAP = rb"(?:\s|\\+[rn]|<br>|[\"',+>#])"  # a line break, also as JSON, a page, a quoted mail or a program writes it
_BEGIN = rb"----[- ]BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?[- ]-{4}"
_PATTERNS = [
    # PEM, which Eve, OpenSSL, OpenSSH and PGP write, with any headers of its own.
    rb"%s(?:%s{0,99}+[A-Za-z-]{1,30}: [^\n\\]{0,200}+){0,9}%s{0,99}+[A-Za-z0-9+/]{24}" % (_BEGIN, _GAP, _GAP),
    # With anything around each line, as in a comment, a diff or a log, it takes a full line of the key and the end.
    rb"%s(?>(?:(?!-{4}[- ](?:BEGIN|END)).){0,999}?[A-Za-z0-9+/]{60}).{0,30000}?-{4}[- ]END " % _BEGIN,
    rb"Private-Lines: [0-9]{1,4}(?:%s{1,99}+[A-Za-z0-9+/]{24}|[^\n]{0,9}\n[^\n]{0,200}?[A-Za-z0-9+/]{44})"  # PuTTY
    % _GAP,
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
# How PEM, DER and OpenSSH's format begin in base64, which may be wrapped.
_IN_BASE64 = [
    re.compile(opening + rb"[A-Za-z0-9+/]{56}[A-Za-z0-9+/\r\n]{0,8192}") for opening in (b"LS0t", b"M[C-I]", b"b3Bl")
]


def holds_private_key(data: bytes) -> bool:
    return any(pattern.search(form) for form in (data, *_decoded(data)) for pattern in _KEYS)


def _decoded(data: bytes) -> Iterator[bytes]:
    for run in (it for pattern in _IN_BASE64 for it in pattern.findall(data)):
        letters = run.translate(None, b"\r\n")
        yield binascii.a2b_base64(letters[: len(letters) // 4 * 4])
