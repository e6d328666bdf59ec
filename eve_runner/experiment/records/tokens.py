"""The one way from a prompt to its tokens, with the bytes of the text that each token stands for."""

from __future__ import annotations

import re
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from eve_runner.errors import SpecError

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

TextSpan: TypeAlias = tuple[int, int]

RUN = 256  # the longest run of leading spaces that is counted


class Tokenized(msgspec.Struct, frozen=True):
    text: str
    ids: list[int]
    pieces: list[str]
    offsets: list[TextSpan]
    """Offsets count the UTF-8 bytes of `text`. A token that the tokenizer added has an empty span."""


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        from tokenizers.decoders import ByteLevel

        self.tokenizer = tokenizer
        self._byte_level = isinstance(tokenizer.decoder, ByteLevel)
        self._added = {id for id, _ in tokenizer.get_added_tokens_decoder().items()}
        self._bos = tokenizer.token_to_id("<bos>")

    def tokenize(self, text: str, special: bool = True) -> Tokenized:
        """With `special`, the tokenizer's own special tokens are added, but never a second start token."""
        encoding = self.tokenizer.encode(text, add_special_tokens=special)
        ids, pieces, offsets = encoding.ids, encoding.tokens, self._byte_offsets(text, encoding)
        if len(ids) > 1 and ids[0] == ids[1] and encoding.special_tokens_mask[0] and offsets[1][1]:
            return Tokenized(text, ids[1:], pieces[1:], offsets[1:])
        if special and self._bos is not None and ids[:1] != [self._bos]:
            return Tokenized(text, [self._bos, *ids], ["<bos>", *pieces], [(0, 0), *offsets])
        return Tokenized(text, ids, pieces, offsets)

    def decode(self, ids: list[int], special: bool = False) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=not special))

    def single(self, field: str, token: int | str, vocabulary: int) -> int:
        """Return the id of a token that a spec gives as an id or as text."""
        if isinstance(token, str):
            tokens = self.tokenize(token, special=False)
            ids = [id for id, (start, end) in zip(tokens.ids, tokens.offsets, strict=True) if start < end]
            if len(ids) != 1 and token[0] == " " and (id := self.tokenizer.token_to_id("▁" + token[1:])) is not None:
                ids = [id]  # a SentencePiece normalizer marks the start of any text as one more space
            if len(ids) != 1:
                listed = ", ".join(f"{id} ({self.decode([id], special=True)!r})" for id in ids)
                raise SpecError(field, f"{token!r} is {len(ids)} tokens, not one; give one of their ids: {listed}")
            token = ids[0]
        if token >= vocabulary:
            raise SpecError(field, f"the id {token} is past the model's vocabulary of {vocabulary}")
        return token

    def _byte_offsets(self, text: str, encoding: Encoding) -> list[TextSpan]:
        """The library counts characters, gives each piece of a split character the whole of it, and may trim spaces.

        So each piece's own bytes are looked for where the last piece ended. Only where a normalizer has changed them
        does the library's span stand, stretched over any marks that were merged into it.
        """
        data = text.encode()
        starts = [*(at for at, byte in enumerate(data) if byte & 0xC0 != 0x80), len(data)]
        reported = [(starts[start], starts[end]) for start, end in encoding.offsets]
        pieces = zip(encoding.ids, encoding.tokens, encoding.special_tokens_mask, reported, strict=True)
        owns = [b"" if added and span[0] == span[1] else self._bytes_of(id, piece) for id, piece, added, span in pieces]
        offsets: list[TextSpan] = []
        cursor, fresh = 0, True
        for number, (id, own, (start, end)) in enumerate(zip(encoding.ids, owns, reported, strict=True)):
            if fresh and _spaces(b"".join(owns[number : number + RUN])) > _spaces(data[cursor : cursor + RUN]) < RUN:
                own = own.removeprefix(b" ")  # a space that the tokenizer put in front
            at = cursor if data.startswith(own, cursor) else max(cursor, start)
            if own.startswith(b" "):  # the library may have trimmed it from the span
                at = max(cursor, data.find(own, cursor, max(cursor, end) + 1))
            if data.startswith(own, at) and at + len(own.rstrip()) <= max(end, at):
                offsets.append((at, at + len(own)))
            else:
                offsets.append((max(start, offsets[-1][0] if offsets else 0), max(end, cursor)))
            cursor, fresh = offsets[-1][1], id in self._added or not owns[number]
        gaps = pairwise([*offsets, (len(data), len(data))])
        reach = {end: end + len(data[end:start].split(b" ")[0]) for (_, end), (start, _) in gaps if 0 < end < start}
        return [(reach.get(start, start) if start == end else start, reach.get(end, end)) for start, end in offsets]

    def _bytes_of(self, id: int, piece: str) -> bytes:
        if id in self._added:
            return piece.encode()
        if self._byte_level:
            return piece.translate(_byte_alphabet()).encode("latin-1", "replace")
        if fallback := re.fullmatch("<0x([0-9A-F]{2})>", piece):
            return bytes.fromhex(fallback[1])
        return piece.replace("▁", " ").encode()


def _spaces(data: bytes) -> int:
    return len(data) - len(data.lstrip(b" "))


@cache
def _byte_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as the characters from U+0100 on."""
    unprintable = [*range(33), *range(127, 161), 173]
    return {256 + number: byte for number, byte in enumerate(unprintable)}
