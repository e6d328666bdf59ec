"""What a remote must be able to do with named files, and which kind of remote a location means."""

import re
from abc import ABC, abstractmethod
from pathlib import Path

from eve_store.errors import InvalidInput

TRANSFER_THREADS = 4
TIMEOUT_SECONDS = 60


class Transport(ABC):
    """Safe to use from several threads. `label` names the remote in messages, and never holds a credential."""

    label: str
    may_hide = False
    """Set once a file was taken for absent on an answer that could also be a refusal."""

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> bytes | None:
        """The bytes in that range, fewer if the file ends first. None if there is no such file."""

    def close(self) -> None:  # noqa: B027 (not every transport holds anything)
        pass


class WritableTransport(Transport):
    """A file appears whole or not at all."""

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """False if the name is taken. Of racing callers, at most one succeeds."""

    @abstractmethod
    def put(self, name: str, data: bytes) -> bool:
        """For a file named by its hash, which may replace a damaged one. False if it was already there."""


def local_path(location: str | Path) -> Path | None:
    """None for a URL."""
    if location == "":  # An unset shell variable must not mean the current folder.
        raise InvalidInput("the remote's location is empty; give a folder or a URL")
    if isinstance(location, Path) or not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location):  # one letter is a drive
        return Path(location)
    return None


def open_transport(location: str | Path) -> Transport:
    if path := local_path(location):
        from eve_store.transfer.remotes.folder import FolderTransport

        return FolderTransport(path)
    scheme, _, rest = str(location).partition("://")
    # The location is not repeated, since these are the parts of a URL that hold secrets.
    if "?" in rest or "#" in rest or re.match("[^/]*@|[^/]*:[^/]*/.*@", rest):
        raise InvalidInput("a remote's URL may not hold a user, password or query; use ~/.netrc or the AWS settings")
    if scheme.lower() in ("http", "https"):
        from eve_store.transfer.remotes.web import WebTransport

        return WebTransport(str(location))
    if scheme.lower() != "s3":
        raise InvalidInput(f"{scheme}:// is not a kind of remote; give a folder, s3://BUCKET/PREFIX or an http(s) URL")
    try:
        from eve_store.transfer.remotes.s3 import S3Transport
    except ModuleNotFoundError as error:
        raise InvalidInput(f"S3 remotes need {error.name}; install eve with its s3 extra") from error
    bucket, _, prefix = rest.partition("/")
    return S3Transport(bucket, prefix.strip("/"))
