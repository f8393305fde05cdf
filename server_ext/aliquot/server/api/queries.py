"""How a route's query names a part of a session."""

from pydantic import Field

from aliquot.model.fields import Text
from aliquot.model.validation import Input


class MemberQuery(Input):
    member: Text | None = None
    """By default the first."""


class AttemptQuery(Input):
    attempt: int | None = Field(default=None, ge=1)
    """By default the latest."""


class MemberAttemptQuery(AttemptQuery, MemberQuery):
    pass
