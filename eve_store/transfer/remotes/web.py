"""Reads a remote from any web server that serves files. It can only be read."""

import hashlib
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from requests.exceptions import ChunkedEncodingError, SSLError

from eve_store import limits
from eve_store.errors import RemoteError
from eve_store.transfer.remotes.fetching import PassingFailure, ReceivedPiece, piece_of_range, read_in_pieces
from eve_store.transfer.remotes.transport import TIMEOUT_SECONDS, Transport

_ABSENT = (404, 410)
_NEVER_THERE = "pushes/00000000"
# Object stores answer 403 for a file that does not exist, and hosts of single-page sites answer with that page.
_FORBIDDEN, _PAGE = "status 403", "a web page"
_FRESH = {"Cache-Control": "no-cache"}  # A cache must not hide a new push behind a remembered 404.
_OPENING, _CHECKSUM = b'{"kind":"eve.', re.compile(rb"\n[0-9a-f]{64}\n\Z")  # of every file but a pack
_CUT = (requests.ConnectionError, requests.Timeout, ChunkedEncodingError)


class WebTransport(Transport):
    """Fetches files over HTTP.

    Credentials, proxies and certificates are those that `requests` finds: ~/.netrc and the environment.
    """

    def __init__(self, url: str) -> None:
        self.label = url.rstrip("/")
        self._session = requests.Session()
        self._session.headers["Accept-Encoding"] = "identity"  # A range must count the file's own bytes.
        self._spool = tempfile.TemporaryDirectory(prefix="eve-pull-")
        self._absence: str | None = None  # how this host answers for a file that is not there, once that matters
        self._lock = threading.Lock()

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        return read_in_pieces(lambda position: self._get(name, position, stop), start, stop)

    def close(self) -> None:
        self._session.close()
        self._spool.cleanup()

    def _get(self, name: str, start: int, stop: int) -> ReceivedPiece | None:
        spooled = Path(self._spool.name, name.replace("/", "-"))
        if not spooled.exists():
            is_pack = name.startswith("packs/")
            headers = {"Range": f"bytes={start}-{stop - 1}"} if is_pack or start else _FRESH
            with self._request(name, headers) as response:
                if response.status_code in _ABSENT:
                    return None
                if response.status_code == 416:
                    return ReceivedPiece(b"")
                if response.status_code == 206:
                    stated = response.headers.get("Content-Range")
                    return piece_of_range(_body(response, stop - start), start, stated, f"{self.label}/{name}")
                data = _body(response, limits.REMOTE_PACK_BYTES if is_pack else stop)
            if answer := _evasion(response, data) or self._plain_page(name, data):
                self._require_absent(name, answer)
                return None
            if not _states_its_end(response) and not _is_whole(name, data):
                if len(data) < stop:
                    cause = "the reply has no length, and was cut off, unless the file itself is cut short"
                    raise PassingFailure(f"{self.label}/{name}: {cause}; running the pull again resumes it")
                return ReceivedPiece(data[start:stop])
            if not is_pack:
                return ReceivedPiece(data[start:])
            spooled.write_bytes(data)  # This server ignores ranges, so the pack is kept for the next one.
        with spooled.open("rb") as file:
            file.seek(start)
            return ReceivedPiece(file.read(stop - start))

    def _plain_page(self, name: str, data: bytes) -> str | None:
        """Bytes with neither end of Eve's files are a page if the host serves one for absent files, and else damage."""
        if name.startswith("packs/") or _CHECKSUM.search(data[-66:]) or (data and _OPENING.startswith(data[:13])):
            return None
        return _PAGE if self._answer_for_absence() == _PAGE else None

    def _answer_for_absence(self) -> str:
        with self._lock:
            if self._absence is None:
                with self._request(_NEVER_THERE, _FRESH) as response:
                    self._absence = _PAGE if response.ok else f"status {response.status_code}"
            return self._absence

    def _require_absent(self, name: str, answer: str) -> None:
        """Refuse an evasive answer unless it means that the file is absent.

        Such an answer means that a file is absent only from a host that gives it for one that surely is.
        """
        if name == "format" and answer == _PAGE:
            causes = "nothing has been pushed there, or the host wants you to sign in"
            raise RemoteError(f"{self.label}/format is a web page, and not a remote's file: {causes}")
        if answer != (absence := self._answer_for_absence()):
            raise PassingFailure(
                f"{self.label}/{name} may not be read: the host answers with {answer}, "
                f"but with {absence} for a file that is not there"
            )
        self.may_hide = True

    @contextmanager
    def _request(self, name: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        """Send a request, and explain any failure, also one while the body is read."""
        url = f"{self.label}/{name}"
        try:
            with self._session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
                if response.status_code not in (*_ABSENT, 403, 416):
                    response.raise_for_status()
                yield response
        except requests.RequestException as error:
            # Its text may quote a redirect to a signed URL.
            answer = error.response
            reason = type(error).__name__ if answer is None else f"status {answer.status_code}"
            message = f"{url} could not be fetched ({reason}); running the pull again resumes it"
            if answer is not None and (answer.status_code in (408, 429) or answer.status_code >= 500):
                raise PassingFailure(message, answer.headers.get("Retry-After")) from None
            is_cut = isinstance(error, _CUT) and not isinstance(error, SSLError)
            raise (PassingFailure if is_cut else RemoteError)(message) from None


def _evasion(response: requests.Response, data: bytes) -> str | None:
    """Return how a host avoided sending the file, if it did.

    A page is known by its bytes, since some hosts call every file without a suffix HTML.
    """
    if response.status_code == 403:
        return _FORBIDDEN
    return _PAGE if response.ok and re.match(rb"(?:\xef\xbb\xbf)?\s*<", data) else None


def _states_its_end(response: requests.Response) -> bool:
    """Tell whether a reply says where its body ends.

    Otherwise the body ends when the connection closes, and a cut looks like the end.
    """
    return "Content-Length" in response.headers or "chunked" in response.headers.get("Transfer-Encoding", "").lower()


def _is_whole(name: str, data: bytes) -> bool:
    if name.startswith("packs/"):
        return hashlib.sha256(data).hexdigest() in name
    return _CHECKSUM.search(data[-66:]) is not None


def _body(response: requests.Response, limit: int) -> bytes:
    chunks = []
    for chunk in response.iter_content(1 << 20):
        chunks.append(chunk[:limit])
        if (limit := limit - len(chunk)) <= 0:
            break
    return b"".join(chunks)
