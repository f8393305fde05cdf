"""What the API says about volumes, vfolders and their files."""

from datetime import datetime
from typing import Literal

from aliquot.model.validation import View


class VolumeView(View):
    name: str
    protocol: str
    default: bool
    url: str | None
    """For administrators."""
    owner_quota: int | None
    """For all the vfolders that one user or project has on it."""


class VfolderView(View):
    id: str
    name: str
    owner: str
    full_name: str
    former_names: list[str]
    state: str
    """`ready`, `cloning`, `moving`, `trashed` or `purging`."""
    volume: str | None
    source: str | None
    """The URL that it presents. Only those who manage it see that."""
    access: Literal["ro", "rw"]
    """The caller's."""
    may_manage: bool
    shares: dict[str, str]
    """`ro` or `rw`, by user or project; `*` is everyone. Only those who manage it see these."""
    quota: int | None
    size: int
    files: int
    measured_at: datetime | None
    """When its files were last counted. What Aliquot itself has written since is included."""
    moved: int | None
    """While it is moving, how much of its size has been copied."""
    mounted_by: list[str]
    """The ids of unfinished sessions."""
    unsent: list[str]
    """The ids of sessions that have ended an attempt with writes still on their nodes."""
    created_at: datetime
    purge_at: datetime | None
    """When it will leave the trash for good."""


class FileView(View):
    path: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    modified: int
    """Nanoseconds since 1970; 0 if the store does not say."""
    version: str
    mode: int | None
    link: str | None
    """A link's target."""


class UploadView(View):
    id: str
    offset: int
    """How much of it has arrived."""


class SyncView(View):
    """Numbers of files. All are 0 for a session whose mounts are bound directly."""

    sent: int
    removed: int
    fetched: int
    changing: list[str]
    """Files that were being written, and so were not sent."""
    notes: list[str]
    """Of conflicts."""
