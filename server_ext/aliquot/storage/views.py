"""Entries as they cross the API."""

from aliquot.model.vfolder_views import FileView
from aliquot.storage.tree import Entry, Kind


def file_view(entry: Entry) -> FileView:
    return FileView(
        path=entry.path,
        type=entry.kind.value,
        size=entry.size,
        modified=entry.modified,
        version=entry.version,
        mode=entry.mode,
        link=entry.link,
    )


def entry_of(view: FileView) -> Entry:
    facts = view.size, view.modified, view.version, view.mode, view.link
    return Entry(view.path, Kind(view.type), *facts)
