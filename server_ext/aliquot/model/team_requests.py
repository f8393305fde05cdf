"""What clients send about users, projects and keys."""

import re
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from aliquot.model.fields import Identifier, Integer, Name, Seconds, WrittenAmount, WrittenSize
from aliquot.model.quantities import parse_size, parse_thousandths
from aliquot.model.team import ProjectRole, Quota
from aliquot.model.validation import Input

KEY_LIFETIME = 90 * 86400


def _user_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,127}", text):
        raise ValueError("must be 1 to 128 letters, digits, or any of . @ + - _")
    return text


def _month(text: str) -> str:
    if not re.fullmatch(r"2\d{3}-(0[1-9]|1[0-2])", text, re.ASCII):
        raise ValueError("must be a year and a month, such as 2027-03.")
    return text


UserName = Annotated[str, AfterValidator(_user_name)]
Month = Annotated[str, AfterValidator(_month)]
Grouping = Literal["month", "project", "user", "pool"]
_Count = Annotated[Integer, Field(ge=0, lt=2**31)]


class QuotaChange(Input):
    """What is left out stays as it is, and null lifts a limit."""

    gpu: WrittenAmount | None = None
    cpu: WrittenAmount | None = None
    memory: WrittenSize | None = None
    running: _Count | None = None
    """Sessions that hold resources."""
    waiting: Integer | None = Field(default=None, ge=1, lt=2**31)
    """Sessions in the queue."""
    time_limit: Seconds | None = None
    """The longest run."""
    priority: Integer | None = Field(default=None, ge=-1000, le=1000)
    """The highest."""

    def applied_to(self, quota: Quota) -> Quota:
        limits = self.model_dump(exclude_unset=True)
        for name, parse in (
            ("gpu", parse_thousandths),
            ("cpu", parse_thousandths),
            ("memory", parse_size),
        ):
            if limits.get(name) is not None:
                limits[name] = parse(limits[name])
        return replace(quota, **limits)


class UnixRequest(Input):
    """An account of the controller's machine by its name, or any by its numbers."""

    name: UserName | None = None
    uid: _Count | None = None
    gid: _Count | None = None
    groups: tuple[_Count, ...] | None = Field(default=None, max_length=1024)
    """Further groups. By default, those of the named account."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.name is None) == (self.uid is None) or (self.gid is None and self.name is None):
            raise ValueError("give either an account's name, or its uid and gid.")
        return self


class UserChange(Input):
    """What is left out stays as it is."""

    admin: bool | None = None
    disabled: bool | None = None
    """A disabled user cannot log in, and their sessions are stopped."""
    unix: UnixRequest | None = None
    """The account that their sessions run as. Null removes it."""
    quota: QuotaChange = QuotaChange()


class UserRequest(UserChange):
    name: UserName
    projects: tuple[Identifier, ...] = ()
    """By default the project `default`."""


class ProjectChange(Input):
    """What is left out stays as it is."""

    quota: QuotaChange = QuotaChange()
    pools: tuple[Identifier, ...] | None = None
    """Null allows all."""
    images: tuple[Name, ...] | None = Field(default=None, max_length=256)
    """Patterns, in which `*` stands for anything. Null allows all."""


class ProjectRequest(ProjectChange):
    name: Identifier


class MemberRequest(Input):
    user: UserName
    role: ProjectRole | None = ProjectRole.MEMBER
    """Null takes the user out of the project."""


class KeyRequest(Input):
    user: UserName | None = None
    """By default the caller."""
    label: Name | None = None
    """What it is for."""
    expires_in: Seconds | None = KEY_LIFETIME
    """Null for never."""
