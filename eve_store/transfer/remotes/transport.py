"""Defines what a remote must be able to do with named files."""

from abc import ABC, abstractmethod

TRANSFER_THREADS = 4
TIMEOUT_SECONDS = 60


class Transport(ABC):
    """Reads a remote's files, safely from several threads.

    `label` names the remote in messages, and never holds a credential.
    """

    label: str
    may_hide = False
    """Set once a file was taken for absent on an answer that could also be a refusal."""

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> bytes | None:
        """Return the bytes in that range, fewer if the file ends first. None if there is no such file."""

    def close(self) -> None:  # noqa: B027 (not every transport holds anything)
        pass


class WritableTransport(Transport):
    """Also writes a remote's files, each of which appears whole or not at all."""

    @abstractmethod
    def size(self, name: str) -> int | None: ...

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Create a file, or return False if the name is taken. Of racing callers, at most one succeeds."""

    @abstractmethod
    def put(self, name: str, data: bytes) -> bool:
        """Write a file that is named by its hash, and so may replace a damaged one. False if it was already there."""
