"""`vfolder://NAME/path` as an asset's URI."""

from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult

if TYPE_CHECKING:
    from airflow.sdk import Asset


def sanitize_uri(uri: SplitResult) -> SplitResult:
    """Airflow compares URIs as text, so each path has one spelling."""
    parts = [part for part in uri.path.split("/") if part not in ("", ".")]
    if not uri.netloc or ":" in uri.netloc or ".." in parts:
        raise ValueError(f"{uri.geturl()!r} is not like vfolder://NAME or vfolder://NAME/path.")
    return uri._replace(path="/" + "/".join(parts))


def create_asset(*, vfolder: str, path: str = "", extra: dict[str, Any] | None = None) -> "Asset":
    from airflow.sdk import Asset

    return Asset(uri=f"vfolder://{vfolder}/{path.strip('/')}", extra=extra or {})
