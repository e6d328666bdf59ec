"""Reading the PDF that is reviewed and released, which is Eve's report or an author's own paper."""

import hashlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eve_runner.errors import EveError

MOST_BYTES = 128 << 20


class Manuscript:
    def __init__(self, path: Path) -> None:
        from pypdf import PdfReader

        if not path.is_file():
            raise EveError(f"{path} is not a file")
        if path.stat().st_size > MOST_BYTES:
            raise EveError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB for a PDF")
        self.path, self.data = path, path.read_bytes()
        self.sha256 = hashlib.sha256(self.data).hexdigest()
        if b"%PDF-" not in self.data[:1024]:
            raise EveError(f"{path} is not a PDF")
        with self._reading():
            self._reader = PdfReader(io.BytesIO(self.data))
            self.pages = len(self._reader.pages)
            self._about = {key: str(value.get_object()) for key, value in (self._reader.metadata or {}).items()}
        self.receipts: list[str] = re.findall("eve-receipt-([0-9a-f]{64})", self._about.get("/Keywords", ""))
        """The runs that it describes, if Eve wrote it."""

    def text(self) -> str:
        """Gives its pages' text and its other strings: metadata, link targets, and file names that pdfTeX leaves."""
        with self._reading():
            strings = [it for value in self._objects() for it in _strings(value)]
            return "\n".join([*strings, *(page.extract_text() for page in self._reader.pages)])

    def streams(self) -> Iterator[bytes]:
        """Yields its streams decompressed, attachments included."""
        from pypdf.generic import StreamObject

        with self._reading():
            yield from (it.get_data() for it in self._objects() if isinstance(it, StreamObject))

    def _objects(self) -> Iterator[object]:
        from pypdf.generic import IndirectObject

        reader = self._reader
        numbers = [(number, generation) for generation, table in reader.xref.items() for number in table if number]
        for number, generation in [*numbers, *((number, 0) for number in reader.xref_objStm)]:
            yield reader.get_object(IndirectObject(number, generation, reader))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # pypdf meets a damaged file with built-in errors as well as its own
            raise EveError(f"{self.path} cannot be read as a PDF: {error}") from None


def _strings(value: object) -> Iterator[str]:
    from pypdf.generic import TextStringObject

    if isinstance(value, TextStringObject):
        yield str(value)
    elif isinstance(value, dict | list):
        for item in dict.values(value) if isinstance(value, dict) else value:  # a reference is not followed
            yield from _strings(item)
