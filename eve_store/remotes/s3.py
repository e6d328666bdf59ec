"""A remote in an S3 bucket. The endpoint, region and credentials are whatever the AWS SDK finds."""

import base64
import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError
from botocore.session import Session

from eve_store.errors import InvalidInput, RemoteError
from eve_store.remotes.transport import TIMEOUT_SECONDS, WritableTransport

_ABSENT = ("NoSuchKey", "404")
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


class S3Transport(WritableTransport):
    def __init__(self, bucket: str, prefix: str) -> None:
        self.label = f"s3://{bucket}/{prefix}".rstrip("/")
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""
        # Every upload carries a signed Content-MD5, so the SDK need not hash it again. All S3 servers check that
        # header, whereas some accept wrong bytes under a signed SHA-256 or the SDK's newer checksums.
        settings = Config(
            connect_timeout=TIMEOUT_SECONDS,
            read_timeout=TIMEOUT_SECONDS,
            retries={"mode": "standard"},
            s3={"payload_signing_enabled": False},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explaining(""):
            self._client = Session().create_client("s3", config=settings)

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        with self._explaining(name, *_ABSENT):
            try:
                response = self._client.get_object(**self._key(name), Range=f"bytes={start}-{stop - 1}")
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return b""
                raise
            if response["ContentLength"] > stop - start:
                raise RemoteError(f"{self.label}/{name}: the server sent more than was asked for")
            with closing(response["Body"]) as body:
                return bytes(body.read())
        return None

    def size(self, name: str) -> int | None:
        head = self._head(name)
        return int(head["ContentLength"]) if head else None

    def create(self, name: str, data: bytes) -> bool:
        with self._explaining(name, *_TAKEN):
            self._upload(name, data, _md5(data), IfNoneMatch="*")
            return True
        return False

    def put(self, name: str, data: bytes) -> bool:
        digest, head = _md5(data), self._head(name)
        if head and head["ETag"].strip('"') == digest.hex():
            return False
        with self._explaining(name):
            self._upload(name, data, digest)
        return True

    def close(self) -> None:
        self._client.close()

    def _head(self, name: str) -> Any:
        with self._explaining(name, *_ABSENT):
            return self._client.head_object(**self._key(name))

    def _upload(self, name: str, data: bytes, md5: bytes, **condition: str) -> None:
        self._client.put_object(**self._key(name), Body=data, ContentMD5=base64.b64encode(md5).decode(), **condition)

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _explaining(self, name: str, *expected: str) -> Iterator[None]:
        """Ends the block quietly on an expected code. The SDK's own messages may quote credentials, so none is kept."""
        try:
            yield
        except ClientError as error:
            if (code := _code(error)) not in expected:
                raise RemoteError(f"{self.label}/{name}: the server answered {code}") from None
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


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()
