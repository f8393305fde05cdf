"""Taking an address apart."""

from urllib.parse import SplitResult, urlsplit


def split_address(text: str) -> SplitResult | None:
    """None for one that the resolver would raise an error of its own about."""
    try:
        parts = urlsplit(text)
        _ = parts.port, (parts.hostname or "").encode("idna")
    except ValueError:
        return None
    return parts if text.isprintable() else None


def split_url(text: str) -> SplitResult | None:
    """Also None for one that the HTTP client would."""
    import httpx  # A node's helper has the model, and no HTTP client.

    try:
        _ = httpx.URL(text).host
    except (ValueError, httpx.InvalidURL):
        return None
    return split_address(text)
