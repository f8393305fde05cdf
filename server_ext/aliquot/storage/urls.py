"""From an fsspec URL and its options to a tree."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from aliquot.model.errors import InvalidInput, quoted
from aliquot.storage.remote import RemoteTree

S3 = "s3", "s3a"
SFTP = "sftp", "ssh"


def protocol_of(url: str) -> str:
    return url.partition("://")[0] if "://" in url and not url.startswith("/") else "file"


def local_path(url: str) -> Path | None:
    if protocol_of(url) not in ("file", "local"):
        return None
    return Path(os.path.expanduser(url if url.startswith("/") else url.rpartition("://")[2]))


def remote_tree(url: str, options: Mapping[str, Any], spool: Path | None = None) -> RemoteTree:
    """It loads the store's library, which can take a second, and contacts nobody."""
    tree, protocol = _tree(url, options, spool), protocol_of(url)
    host = url.partition("://")[2].partition("/")[0].rpartition("@")[2]
    tree.server = "s3:" if protocol in S3 else f"{'sftp' if protocol in SFTP else protocol}:{host}"
    return tree


def _tree(url: str, options: Mapping[str, Any], spool: Path | None) -> RemoteTree:
    import fsspec

    protocol, rest = protocol_of(url), url.partition("://")[2]
    try:
        if protocol in S3:
            from aliquot.storage.s3 import S3Tree

            return S3Tree(rest, options, spool)
        if protocol in SFTP:
            from aliquot.storage.sftp import SftpTree

            login, slash, root = rest.partition("/")
            parts = urlsplit(f"//{login}")
            named = {"host": parts.hostname, "port": parts.port, "username": parts.username}
            given = {key: value for key, value in named.items() if value}
            return SftpTree(slash + root, given | dict(options), spool)
        from aliquot.storage.other import FsspecTree

        kind = fsspec.get_filesystem_class(protocol)
        in_url = kind._get_kwargs_from_urls(url)
        return FsspecTree(protocol, kind._strip_protocol(url), in_url | dict(options), spool)
    except ImportError as error:
        extra = "s3" if protocol in S3 else "sftp" if protocol in SFTP else None
        fix = f"Install Aliquot with its `{extra}` extra." if extra else str(error)
        raise InvalidInput(f"{protocol}:// needs a library that is missing. {fix}") from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"{quoted(url)} cannot be used: {error}.") from None
