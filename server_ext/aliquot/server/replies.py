"""Errors, as every handler of Aliquot's answers them."""

import logging
from http import HTTPStatus
from types import TracebackType
from typing import Any

from tornado import web

from aliquot.model.errors import AliquotError, error_for

log = logging.getLogger("aliquot")


def error_body(error: AliquotError) -> dict[str, Any]:
    return {"error": {"code": error.code, "message": error.message}}


class JsonErrors(web.RequestHandler):
    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs.get("exc_info", (None, None))[1]
        if isinstance(error, web.HTTPError):
            error = error_for(status_code, error.get_message() or HTTPStatus(status_code).phrase)
        elif isinstance(error, AliquotError):
            status_code = error.status
        else:
            error = AliquotError("Aliquot failed unexpectedly. The controller's log says how.")
        self.set_status(status_code)
        if status_code == HTTPStatus.UNAUTHORIZED:
            self.set_header("WWW-Authenticate", "token")
        elif status_code == HTTPStatus.TOO_MANY_REQUESTS:
            self.set_header("Retry-After", "1")
        self.finish(error_body(error))

    def log_exception(
        self,
        typ: type[BaseException] | None,
        value: BaseException | None,
        tb: TracebackType | None,
    ) -> None:
        if not isinstance(value, AliquotError | web.HTTPError):
            log.error("%s %s failed.", self.request.method, self.request.path, exc_info=value)
