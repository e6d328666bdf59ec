"""Tells which kind of remote a location means, and opens it."""

import re
from pathlib import Path

from eve_store.errors import InvalidInput
from eve_store.transfer.remotes.transport import Transport


def local_path(location: str | Path) -> Path | None:
    """Return the path that a location means, or None for a URL."""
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
