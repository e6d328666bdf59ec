"""Keeps a remote in an S3 bucket. The endpoint, region and credentials are whatever the AWS SDK finds."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.session import Session
from urllib3.exceptions import HTTPError

from eve_store.errors import InvalidInput, RemoteError
from eve_store.transfer.remotes.fetching import (
    PassingFailure,
    ReceivedPiece,
    piece_of_range,
    read_in_pieces,
    retrying,
    wait_as_asked,
)
from eve_store.transfer.remotes.transport import TIMEOUT_SECONDS, WritableTransport

_ABSENT = ("NoSuchKey", "404")
_ATTEMPTS = 6  # unless the AWS settings give a number


class S3Transport(WritableTransport):
    def __init__(self, bucket: str, prefix: str) -> None:
        self.label = f"s3://{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        # Every upload carries a signed Content-MD5, so the SDK need not hash it again. All S3 servers check that
        # header, whereas some accept wrong bytes under a signed SHA-256 or the SDK's newer checksums.
        settings = Config(
            connect_timeout=TIMEOUT_SECONDS,
            read_timeout=TIMEOUT_SECONDS,
            s3={"payload_signing_enabled": False},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explaining(""):
            session = Session()
            attempts = session.get_config_variable("max_attempts") or _ATTEMPTS
            retries = {"mode": "standard", "total_max_attempts": attempts}
            self._client = session.create_client("s3", config=settings.merge(Config(retries=retries)))
        # The SDK decides whether to try again, but disregards Retry-After. The wait comes before the signature.
        self._client.meta.events.register("response-received.s3", _note_retry_after)
        self._client.meta.events.register_first("request-created.s3", _obey_retry_after)

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        return read_in_pieces(lambda position: self._get(name, position, stop), start, stop)

    def size(self, name: str) -> int | None:
        head = self._head(name)
        return int(head["ContentLength"]) if head else None

    def create(self, name: str, data: bytes) -> bool:
        def attempt() -> bool:
            with self._explaining(name, "PreconditionFailed"):
                self._upload(name, data, _md5(data), IfNoneMatch="*")
                return True
            return False

        return retrying(attempt)

    def put(self, name: str, data: bytes) -> bool:
        digest, head = _md5(data), self._head(name)
        if head and head["ETag"].strip('"') == digest.hex():
            return False

        def attempt() -> bool:
            with self._explaining(name):
                self._upload(name, data, digest)
            return True

        return retrying(attempt)

    def close(self) -> None:
        self._client.close()

    def _get(self, name: str, start: int, stop: int) -> ReceivedPiece | None:
        where = f"{self.label}/{name}"
        with self._explaining(name, *_ABSENT):
            try:
                response = self._client.get_object(**self._key(name), Range=f"bytes={start}-{stop - 1}")
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return ReceivedPiece(b"")
                raise
            with closing(response["Body"]) as body:
                length = response.get("ContentLength")
                if (length or 0) > stop - start:
                    raise RemoteError(f"{where}: the server sent more than was asked for")
                try:
                    data = bytes(body.read(stop - start if length is None else None))
                except (BotoCoreError, HTTPError) as error:
                    reason = type(error).__name__
                    raise PassingFailure(f"{where} was cut off ({reason}); run the command again") from None
            is_part = response["ResponseMetadata"]["HTTPStatusCode"] == 206
            return piece_of_range(data, start, response.get("ContentRange"), where) if is_part else ReceivedPiece(data)
        return None

    def _head(self, name: str) -> Any:
        with self._explaining(name, *_ABSENT):
            return self._client.head_object(**self._key(name))

    def _upload(self, name: str, data: bytes, md5: bytes, **condition: str) -> None:
        self._client.put_object(**self._key(name), Body=data, ContentMD5=base64.b64encode(md5).decode(), **condition)

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _explaining(self, name: str, *expected: str) -> Iterator[None]:
        """End the block quietly on an expected code. The SDK's own messages may quote credentials, so none is kept."""
        try:
            yield
        except ClientError as error:
            if (code := _code(error)) not in expected:
                # A 409 says that another write was under way, and nothing of who won. The SDK does not try again.
                is_conflict = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 409
                kind = PassingFailure if is_conflict else RemoteError
                raise kind(f"{self.label}/{name}: the server answered {code}") from None
        except NoCredentialsError:
            raise RemoteError(
                f"{self.label} needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            ) from None
        except ParamValidationError:
            raise InvalidInput(f"{self.label} does not name a bucket") from None
        except (BotoCoreError, ValueError) as error:
            raise RemoteError(
                f"{self.label}/{name} could not be reached ({type(error).__name__}); "
                "check the network, AWS_ENDPOINT_URL and AWS_PROFILE, and run the command again"
            ) from None


def _note_retry_after(response_dict: Any, context: dict[str, Any], **_: object) -> None:
    context["retry_after"] = response_dict["headers"].get("Retry-After") if response_dict else None


def _obey_retry_after(request: Any, **_: object) -> None:
    wait_as_asked(request.context.get("retry_after"))


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()
