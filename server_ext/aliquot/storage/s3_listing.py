"""Listing all keys below a prefix, with several requests under way.

Each page needs a token from the one before, so one prefix can only be listed in series. Where its
first page shows that its folders are large, they are listed side by side instead. Small folders
would cost a request each, so those stay in the series.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any

_AT_ONCE = 8
_FEW_FOLDERS = 4

_Request = dict[str, str]


def pages_below(prefix: str, ask: Callable[..., Any]) -> Iterator[Any]:
    """In no order. `ask` takes the arguments of ListObjectsV2."""

    def fetch(request: _Request) -> tuple[Any, list[_Request]]:
        """With the requests that follow from it."""
        page = ask(**request)
        if not page.get("IsTruncated"):
            return page, []
        if "ContinuationToken" not in request and _has_few_names(page, request["Prefix"]):
            level = ask(**request, Delimiter="/")
            if not level.get("IsTruncated"):
                folders = level.pop("CommonPrefixes", ())
                return level, [{"Prefix": each["Prefix"]} for each in folders]
        return page, [request | {"ContinuationToken": page["NextContinuationToken"]}]

    page, left = fetch({"Prefix": prefix})
    yield page
    with ThreadPoolExecutor(_AT_ONCE, "aliquot-list") as threads:
        running = set[Any]()
        while left or running:
            while left and len(running) < _AT_ONCE:
                running.add(threads.submit(fetch, left.pop()))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for page, more in (each.result() for each in done):
                left += more
                yield page


def _has_few_names(page: Any, prefix: str) -> bool:
    names = {item["Key"][len(prefix) :].partition("/")[0] for item in page.get("Contents", ())}
    return len(names) <= _FEW_FOLDERS
