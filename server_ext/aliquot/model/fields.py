"""Field types that requests and the configuration share."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from aliquot.model.quantities import parse_duration, parse_size, parse_thousandths
from aliquot.model.text import is_showable
from aliquot.model.urls import split_address

_WRITTEN = WithJsonSchema({"type": ["number", "string"]})


def _kept_as_written(parse: Callable[[object], int]) -> BeforeValidator:
    def check(value: Any) -> Any:
        parse(value)
        return value if isinstance(value, int | float) else str(value).strip()

    return BeforeValidator(check)


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("must be valid UTF-8 text.") from None
    return text


def _printable(text: str) -> str:
    if not all(map(is_showable, text)):
        raise ValueError("must not contain control characters.")
    if not text.strip() or len(text) > 255:
        raise ValueError("must have 1 to 255 characters.")
    return text


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text):
        raise ValueError("must be 1 to 63 letters, digits, dots, dashes or underscores.")
    return text


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a whole number.")
    return value


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("must be an absolute path.")
    return text


def _image(text: str) -> str:
    part = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
    name = rf"(?:[A-Za-z0-9.-]+(?::\d+)?/)?{part}(?:/{part})*"
    if not re.fullmatch(rf"{name}(?::\w[\w.-]{{0,127}})?(?:@\w+:[0-9a-f]{{32,}})?", text, re.ASCII):
        raise ValueError(
            "must be an image's name, in small letters, such as pytorch/pytorch:latest."
        )
    return text


def _docker_address(text: str) -> str:
    login = r"(?:\w[\w.@-]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
    is_like_one = re.fullmatch(rf"ssh://{login}(?:/[\w./-]*)?|unix:///[^\0]+", text, re.ASCII)
    if not (is_like_one and split_address(text)):
        raise ValueError(
            "must be like ssh://gpu2, ssh://alice@gpu2:2222 or unix:///var/run/docker.sock."
        )
    return text


# A request keeps its quantities as they were written, so that the controller can say how it
# rounded them.
WrittenAmount = Annotated[int | float | str, _kept_as_written(parse_thousandths), _WRITTEN]
WrittenSize = Annotated[int | float | str, _kept_as_written(parse_size), _WRITTEN]

Thousandths = Annotated[int, BeforeValidator(lambda value: parse_thousandths(value)), _WRITTEN]
Bytes = Annotated[int, BeforeValidator(lambda value: parse_size(value)), _WRITTEN]
Seconds = Annotated[int, BeforeValidator(parse_duration), _WRITTEN]
Integer = Annotated[int, BeforeValidator(_not_a_flag)]

Text = Annotated[str, AfterValidator(_no_nul)]
AbsolutePath = Annotated[Text, AfterValidator(_absolute)]
Name = Annotated[str, AfterValidator(_printable)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Image = Annotated[Name, AfterValidator(_image)]
DockerAddress = Annotated[Name, AfterValidator(_docker_address)]
Room = Annotated[Bytes, Field(gt=0, lt=2**63), PlainSerializer(lambda size: f"{size}B")]
"""It is written with its unit, since a small number without one is refused."""
