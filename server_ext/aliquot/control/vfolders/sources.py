"""Existing data that a vfolder presents: who may point at what, and where its credentials are."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aliquot.control.access import Principal
from aliquot.control.vfolders import state_files
from aliquot.model.errors import Forbidden, InvalidInput, Unavailable, quoted
from aliquot.storage.urls import S3, SFTP, local_path, protocol_of

_S3_OPTIONS = "key", "secret", "token", "anon", "endpoint_url"
_SFTP_OPTIONS = "username", "password", "port", "host_key_policy"


def admitted(by: Principal, url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The URL and the options to use. Only an administrator's may draw on the controller's."""
    if path := local_path(url):
        _require_admin(by, "point at the controller's own paths")
        if options or not path.is_absolute():
            raise InvalidInput("source: give an absolute path with no options, or a URL.")
        return os.path.normpath(path), {}
    try:
        parts = urlsplit(url)
        is_sound = parts.password is None and not parts.query and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or "::" in protocol_of(url):
        raise InvalidInput(
            "source: write it like s3://bucket/prefix or sftp://user@host/folder. A password or "
            "any other setting goes in its options."
        )
    if by.is_admin:
        return url, dict(options)
    if protocol_of(url) in S3:
        _require_only(by, options, _S3_OPTIONS)
        if (options.get("key") and options.get("secret")) or options.get("anon") is True:
            return url, dict(options)
        needs = "the options `key` and `secret`, or `anon=true`"
    elif protocol_of(url) in SFTP:
        _require_only(by, options, _SFTP_OPTIONS)
        if options.get("password"):
            return url, {**options, "allow_agent": False, "look_for_keys": False}
        needs = "the option `password`"
    else:
        needs = "an s3:// or sftp:// URL"
    raise Forbidden(f"Only an administrator may use the controller's credentials. Give {needs}.")


def _require_admin(by: Principal, what: str) -> None:
    if not by.is_admin:
        raise Forbidden(f"Only an administrator may {what}.")


def _require_only(by: Principal, options: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
    for name, value in options.items():
        if name not in allowed or isinstance(value, dict | list):
            _require_admin(by, f"give the option {quoted(name)}. Others have {', '.join(allowed)}")


class Credentials:
    """In files, like sessions' secrets, so that no copy of the database has them."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder

    def save(self, vfolder_id: str, options: Mapping[str, Any]) -> None:
        state_files.write(self._folder / vfolder_id, [json.dumps(options).encode()])

    def load(self, vfolder_id: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / vfolder_id).read_text()))
        except (OSError, ValueError):
            # With none, the store's library would use the controller's.
            raise Unavailable(
                "Its options are missing from the state folder. Remove the vfolder and make it "
                "again, which leaves its data as it is."
            ) from None

    def erase(self, vfolder_id: str) -> None:
        (self._folder / vfolder_id).unlink(missing_ok=True)
