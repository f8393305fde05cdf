"""Vfolders in the database."""

import sqlalchemy as sa
from pydantic import TypeAdapter

from aliquot.db import tables
from aliquot.db.database import Database
from aliquot.model.vfolders import Vfolder

_VFOLDER = TypeAdapter(Vfolder)


class VfolderStore:
    def __init__(self, database: Database) -> None:
        self._database, self.transaction = database, database.transaction

    def vfolders(self) -> list[Vfolder]:
        return list(map(_VFOLDER.validate_python, self._database.rows(sa.select(tables.vfolders))))

    def save(self, vfolder: Vfolder) -> None:
        self._database.save(tables.vfolders.c.id, _VFOLDER.dump_python(vfolder, mode="json"))

    def remove(self, vfolder_id: str) -> None:
        with self.transaction() as connection:
            connection.execute(sa.delete(tables.vfolders).where(tables.vfolders.c.id == vfolder_id))
