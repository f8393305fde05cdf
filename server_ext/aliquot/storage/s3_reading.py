"""Reading objects through obstore, which needs a fraction of botocore's CPU time for each.

It is only a short cut. It goes where s3fs's connection goes, with the same credentials. What it
fails at is asked again the usual way, which then says what is wrong.
"""

import threading
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from fsspec.asyn import sync

if TYPE_CHECKING:
    from obstore.store import S3Credential, S3Store

_PLAIN_OPTIONS = {"key", "secret", "token", "anon", "profile", "endpoint_url", "client_kwargs"}
_PLAIN_CLIENT_OPTIONS = {"region_name", "endpoint_url"}
_GIVE_UP_AFTER = 64
_CREDENTIALS_LAST = timedelta(minutes=10)


class QuickReader:
    def __init__(self, fs: Any, bucket: str, options: Mapping[str, Any]) -> None:
        self._fs, self._bucket, self._options = fs, bucket, options
        self._store: S3Store | None = None
        self._turn = threading.Lock()
        self._needless_failures = 0
        self.is_allowed = False
        """obstore follows redirections, so the server must be one that an administrator chose."""

    def read(self, key: str, etag: str, start: int, count: int) -> bytes | None:
        if not (self.is_allowed and self._is_suited() and self._needless_failures < _GIVE_UP_AFTER):
            return None
        try:
            part: Any = {"range": (start, start + count), "if_match": f'"{etag}"'}
            data = (self._store or self._connect()).get(key, options=part).bytes().to_bytes()
        except Exception:
            return None
        self._needless_failures = 0
        return data

    def note_needless_failure(self) -> None:
        """The usual way has worked."""
        self._needless_failures += 1

    def _is_suited(self) -> bool:
        inner = self._options.get("client_kwargs", {})
        return self._options.keys() <= _PLAIN_OPTIONS and inner.keys() <= _PLAIN_CLIENT_OPTIONS

    def _connect(self) -> "S3Store":
        from obstore.store import S3Store

        with self._turn:
            if self._store is None:
                about = self._fs.call_s3("head_bucket", Bucket=self._bucket)
                client = self._fs.s3.meta
                region, endpoint = (
                    about.get("BucketRegion") or client.region_name,
                    client.endpoint_url,
                )
                if endpoint == "https://s3.amazonaws.com" or endpoint.startswith(
                    f"https://s3.{client.region_name}.amazonaws.com"
                ):
                    endpoint = f"https://s3.{region}.amazonaws.com"
                self._store = S3Store(
                    self._bucket,
                    endpoint=endpoint,
                    region="us-east-1" if region == "aws-global" else region,
                    skip_signature=bool(self._fs.anon),
                    credential_provider=self._credentials,
                    client_options={"allow_http": True, "timeout": timedelta(seconds=60)},
                    retry_config={"max_retries": 0},
                )
            return self._store

    def _credentials(self) -> "S3Credential":
        found = self._fs.key, self._fs.secret, self._fs.token
        if not self._fs.key:
            chain = sync(self._fs.loop, self._fs.session.get_credentials)
            found = sync(self._fs.loop, chain.get_frozen_credentials)[:3]
        key, secret, token = found
        until = datetime.now(UTC) + _CREDENTIALS_LAST
        return {
            "access_key_id": key,
            "secret_access_key": secret,
            "token": token,
            "expires_at": until,
        }
