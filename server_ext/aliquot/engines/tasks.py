"""Ending tasks."""

import asyncio
from collections.abc import Iterable


async def cancel_all(tasks: Iterable["asyncio.Future[None]"]) -> None:
    """Return when they have ended, however they do."""
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)
