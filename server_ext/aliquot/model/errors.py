"""Errors that cross the API. Each has a stable code and the HTTP status that carries it."""

from collections.abc import Iterable
from difflib import get_close_matches


class AliquotError(Exception):
    """Something went wrong. `code` is stable; the message says what, why and what to do."""

    code = "internal"
    status = 500

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class InvalidInput(AliquotError, ValueError):
    """The request or configuration cannot work as written. Nothing was changed."""

    code = "invalid-input"
    status = 400


class TooLarge(InvalidInput):
    code = "too-large"
    status = 413


class Forbidden(AliquotError):
    """The caller is unknown, or may not do this."""

    code = "forbidden"
    status = 403


class Unauthenticated(Forbidden):
    code = "unauthenticated"
    status = 401


class NotFound(AliquotError, LookupError):
    """Nothing has that id or name."""

    code = "not-found"
    status = 404


class Conflict(AliquotError):
    """The request is sound, but not in the present state."""

    code = "conflict"
    status = 409


class TooMany(AliquotError):
    """Nothing was done. The same request may be sent again a little later."""

    code = "too-many-requests"
    status = 429


class Unavailable(AliquotError):
    """The controller cannot be reached or started."""

    code = "unavailable"
    status = 503


class WaitTimeout(AliquotError, TimeoutError):
    """The session had not ended in time. It keeps running."""

    code = "timeout"


class SessionFailed(AliquotError):
    """It has ended without the value that was asked for. `code` is its reason, if it has one."""

    code = "no-result"


_BY_STATUS: dict[int, type[AliquotError]] = {
    kind.status: kind
    for kind in (
        InvalidInput,
        TooLarge,
        Forbidden,
        Unauthenticated,
        NotFound,
        Conflict,
        TooMany,
        Unavailable,
    )
}


def error_for(status: int, message: str, code: str | None = None) -> AliquotError:
    """The error that an HTTP status stands for."""
    return _BY_STATUS.get(status, InvalidInput if status < 500 else AliquotError)(message, code)


def quoted(value: object) -> str:
    """A user's text, short and inert enough to repeat in a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else all of them."""
    by_folded = {choice.casefold(): choice for choice in sorted(choices)}
    nearest = get_close_matches(word[:200].casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return "There are none."
    return f"Choose from: {', '.join(by_folded.values())}."
