"""A remote on any web server that serves files. It can only be read."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import requests

from eve_store import limits
from eve_store.errors import RemoteError
from eve_store.remotes.transport import TIMEOUT_SECONDS, Transport

# Object stores answer 403 for a file that does not exist, unless the reader may also list them.
_ABSENT = (403, 404, 410)
_ATTEMPTS = 3


class WebTransport(Transport):
    """Credentials, proxies and certificates are those that `requests` finds: ~/.netrc and the environment."""

    def __init__(self, url: str) -> None:
        self.label = url.rstrip("/")
        self._session = requests.Session()
        self._session.headers["Accept-Encoding"] = "identity"  # A range must count the file's own bytes.
        self._spool = tempfile.TemporaryDirectory(prefix="eve-pull-")

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        for _ in range(_ATTEMPTS):
            try:
                return self._get(name, start, stop)
            except requests.RequestException as error:
                # Its text may quote a redirect to a signed URL.
                answer = error.response
                reason = type(error).__name__ if answer is None else f"status {answer.status_code}"
                if answer is not None and answer.status_code < 500:
                    break
        raise RemoteError(f"{self.label}/{name} could not be fetched ({reason}); running the pull again resumes it")

    def close(self) -> None:
        self._session.close()
        self._spool.cleanup()

    def _get(self, name: str, start: int, stop: int) -> bytes | None:
        spooled = Path(self._spool.name, name.replace("/", "-"))
        if not spooled.exists():
            is_pack = name.startswith("packs/")
            # A cache must not hide a new push behind a remembered 404.
            headers = {"Range": f"bytes={start}-{stop - 1}"} if is_pack else {"Cache-Control": "no-cache"}
            url = f"{self.label}/{name}"
            with self._session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
                if response.status_code in _ABSENT:
                    return None
                if response.status_code == 416:
                    return b""
                response.raise_for_status()
                if response.status_code == 206:
                    return b"".join(_body(response, stop - start))
                if not is_pack:
                    return b"".join(_body(response, stop))[start:]
                # This server ignores ranges, so the pack is kept for the next one.
                spooled.write_bytes(b"".join(_body(response, limits.REMOTE_PACK_BYTES)))
        with spooled.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def _body(response: requests.Response, limit: int) -> Iterator[bytes]:
    for chunk in response.iter_content(1 << 20):
        yield chunk[:limit]
        if (limit := limit - len(chunk)) <= 0:
            return
