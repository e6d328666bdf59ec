"""Holds what HTTP and S3 share: trying again after a passing failure, and collecting a range that comes in pieces.

Neither `requests` nor the AWS SDK tries again once a reply has begun, so urllib3's policy is put around the whole
attempt, body included.
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from urllib3 import HTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from eve_store.errors import RemoteError

T = TypeVar("T")
logger = logging.getLogger(__name__)
POLICY = Retry(total=4, backoff_factor=0.5, backoff_jitter=0.25, retry_after_max=60)


class PassingFailure(RemoteError):
    """A request failed in a way that may not recur. `retry_after` is the server's header of that name."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def retrying(attempt: Callable[[], T]) -> T:
    policy = POLICY
    while True:
        try:
            return attempt()
        except PassingFailure as failure:
            try:
                policy = policy.increment()
            except MaxRetryError:
                raise failure from None
            logger.debug("trying again, with %s more to go after that: %s", policy.total, failure)
            if not wait_as_asked(failure.retry_after):
                policy.sleep()


def wait_as_asked(retry_after: str | None) -> bool:
    """Wait as long as Retry-After asks, or return False if it asks for no wait or cannot be read."""
    with suppress(InvalidHeader):
        return bool(retry_after) and POLICY.sleep_for_retry(HTTPResponse(headers={"Retry-After": str(retry_after)}))
    return False


class ReceivedPiece(NamedTuple):
    data: bytes
    is_last: bool = True


def piece_of_range(data: bytes, start: int, content_range: str | None, where: str) -> ReceivedPiece:
    """Check the body of a reply with status 206, which may hold less than was asked for."""
    stated = re.fullmatch(r"bytes (\d{1,19})-\d+/(?:(\d{1,19})|\*)", content_range or "")
    if stated and int(stated[1]) != start:
        raise RemoteError(f"{where}: the server sent another range than was asked for")
    if stated and not data:
        raise PassingFailure(f"{where} was cut off; run the command again")
    size = int(stated[2]) if stated and stated[2] else None
    return ReceivedPiece(data, not data or (size is not None and start + len(data) >= size))


def read_in_pieces(fetch: Callable[[int], ReceivedPiece | None], start: int, stop: int) -> bytes | None:
    """Collect a range from as many replies as it takes.

    `fetch` is given where to go on from, and gives None if there is no such file.
    """
    pieces = []
    while piece := retrying(lambda: fetch(start)):  # noqa: B023 (it is called at once)
        pieces.append(piece.data)
        start += len(piece.data)
        if piece.is_last or start >= stop:
            return b"".join(pieces)
    return None
