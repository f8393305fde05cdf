"""What clients send about vfolders and their files."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    PlainValidator,
    model_validator,
)

from aliquot.model.fields import Identifier, Name, Room, Text
from aliquot.model.files import is_inside
from aliquot.model.quantities import MiB
from aliquot.model.team_requests import UserName
from aliquot.model.validation import Input
from aliquot.model.vfolders import Mode, vfolder_name

MAX_PIECE = 8 * MiB
"""The most bytes of a file in one request."""

_LONGEST_PATH = 4096


def _inner_path(text: object) -> str:
    """Not as `Text`, since a file's name need not be UTF-8."""
    if not isinstance(text, str) or len(text) > _LONGEST_PATH:
        raise ValueError(f"must be text of at most {_LONGEST_PATH} characters.")
    text.encode(errors="surrogateescape")
    path = text if text.startswith("/") else text.rstrip("/")
    if path and not is_inside(path):
        raise ValueError("must be relative to the vfolder, and have no `.` or `..`.")
    return path


VfolderName = Annotated[str, AfterValidator(vfolder_name)]
InnerPath = Annotated[str, PlainValidator(_inner_path, json_schema_input_type=str)]
_Offset = Annotated[int, Field(ge=0, lt=2**63)]


class Naming(Input):
    reuse_name: bool = False
    """Take the name even if it still leads to a vfolder that has been renamed."""


class CloneRequest(Naming):
    name: VfolderName
    project: Identifier | None = None
    """Its owner, instead of the caller."""
    volume: Identifier | None = None
    quota: Room | None = None


class VfolderRequest(CloneRequest):
    source: Text | None = None
    """Instead of a volume: the path or fsspec URL of existing data, which is never purged."""
    options: dict[Name, JsonValue] = Field(default={}, repr=False)
    """Write-only: fsspec's storage options for the source."""
    writable: bool = False
    """Let files be written and removed in the source."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.source is not None and self.volume:
            raise ValueError("Give either a volume or a source: each says where its files are.")
        if self.source is None and (self.options or self.writable):
            raise ValueError("`options` and `writable` are for a source, given with --from.")
        return self


class VfolderChange(Naming):
    """What is left out stays as it is."""

    name: VfolderName | None = None
    quota: Room | None = None
    """Null lifts it. Only an administrator may lift or raise one."""


class RelocateRequest(Input):
    volume: Identifier
    force: bool = False
    """Even if files would no longer be executable, or sockets and pipes be left out."""


class RestoreRequest(Naming):
    name: VfolderName | None = None
    """If its own has been taken meanwhile."""


class ShareRequest(Input):
    party: UserName | None = None
    """A user or a project. Null is everyone."""
    mode: Mode | None = Mode.READ_ONLY
    """Null takes the share back."""


class PathQuery(Input):
    path: InnerPath = ""
    """Taken literally. The vfolder itself is the empty path."""


class EntryQuery(PathQuery):
    follow: bool = True
    """Follow links that stay inside the vfolder."""


class ListQuery(PathQuery):
    recursive: bool = False
    """All that is below it. Links are not followed."""


class ReadQuery(PathQuery):
    start: _Offset = 0
    """The first byte."""
    end: _Offset | None = None
    """One past the last byte."""
    version: Name | None = None
    """Fail with the code `changed` unless the file still has this version."""


class WriteQuery(PathQuery):
    exclusive: bool = False
    """Fail with the code `exists` if there is such a file."""
    mode: int | None = Field(default=None, ge=0, le=0o777)
    """Its permissions, where the store keeps them."""
    modified: _Offset | None = None
    """Its time in nanoseconds since 1970, where the store lets that be set."""


class UploadRequest(PathQuery):
    size: _Offset | None = None
    """If it is known, a file that cannot fit is refused at once."""
    key: Name | None = None
    """Beginning again with the same path and key resumes. It should change when the file does."""


class PieceQuery(Input):
    offset: _Offset
    """Where in the file it goes. That may be before the end, to send a piece again."""


class CommitRequest(WriteQuery):
    size: _Offset
    """Of the whole file."""


class LinkRequest(PathQuery):
    target: Text = Field(min_length=1, max_length=4095)


class DeleteRequest(PathQuery):
    recursive: bool = False


class MoveRequest(PathQuery):
    target: InnerPath
    replace: bool = False
    """A file that is there."""


class CopyRequest(PathQuery):
    target: InnerPath
    source: Name | None = None
    """The vfolder that `path` is in, if it is another."""


class SyncRequest(Input):
    discard: bool = False
    """Instead, throw away what an ended attempt could not write back."""
