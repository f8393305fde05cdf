"""Taking an address apart."""

from urllib.parse import SplitResult, urlsplit


def split_url(text: str) -> SplitResult | None:
    """None for one that the HTTP client or the resolver would raise an error of its own about."""
    import httpx  # Most who import the model never see an address.

    try:
        parts = urlsplit(text)
        _ = parts.port, httpx.URL(text).host, (parts.hostname or "").encode("idna")
    except (ValueError, httpx.InvalidURL):
        return None
    return parts if text.isprintable() else None
