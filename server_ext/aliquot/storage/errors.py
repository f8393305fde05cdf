"""A tree's failures as errors of the API, and back."""

import errno

from aliquot.model.errors import (
    AliquotError,
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    Unavailable,
    quoted,
)

_ERRORS: dict[int | None, tuple[type[AliquotError], str]] = {
    errno.ENOENT: (NotFound, "not-found"),
    errno.EEXIST: (Conflict, "exists"),
    errno.ENOTDIR: (Conflict, "not-a-folder"),
    errno.EISDIR: (Conflict, "is-a-folder"),
    errno.ENOTEMPTY: (Conflict, "not-empty"),
    errno.EBUSY: (Conflict, "mounted"),
    errno.ESTALE: (Conflict, "changed"),
    errno.EDQUOT: (Conflict, "quota"),
    errno.ENOSPC: (Conflict, "disk-full"),
    errno.ELOOP: (InvalidInput, "link"),
    errno.EINVAL: (InvalidInput, "invalid-input"),
    errno.ENAMETOOLONG: (InvalidInput, "name-too-long"),
    errno.EACCES: (Conflict, "permission-denied"),
    errno.EHOSTUNREACH: (Unavailable, "store-unreachable"),
}
_NUMBERS = {code: number for number, (_, code) in _ERRORS.items()}


def as_api_error(error: OSError, where: str) -> AliquotError:
    """`where` names the tree. The message repeats no path of the controller's."""
    kind, code = _ERRORS.get(error.errno, (Unavailable, "store-failed"))
    path = error.filename if isinstance(error.filename, str) else ""
    shown = where if not path or path.startswith("/") else f"{where}/{path}"
    text = (error.strerror or str(error)).removesuffix(".")
    return kind(f"{quoted(shown)}: {text}{'' if text.endswith('?') else '.'}", code)


def as_os_error(error: AliquotError) -> OSError:
    number = _NUMBERS.get(error.code)
    if number is None and isinstance(error, Forbidden):
        number = errno.EACCES
    return OSError(number or errno.EIO, error.message)
