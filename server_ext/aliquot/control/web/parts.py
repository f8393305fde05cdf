"""The parts for apps and services, put together."""

from collections.abc import Callable
from pathlib import Path

from aliquot.control.activity import Activity
from aliquot.control.apps.apps import Apps
from aliquot.control.apps.entry import Entry
from aliquot.control.apps.proxy import AppProxy
from aliquot.control.audit import Audit
from aliquot.control.authentication import Authentication
from aliquot.control.members import Members
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.services.definitions import Definitions
from aliquot.control.services.services import Services
from aliquot.control.sessions import Sessions
from aliquot.control.submissions import Submissions
from aliquot.control.team import Team
from aliquot.db.records import SessionRecord
from aliquot.model.apps import AppsConfig


class Web:
    def __init__(
        self,
        state: Path,
        config: AppsConfig,
        secret: bytes,
        sessions: Sessions,
        members: Members,
        submissions: Submissions,
        team: Team,
        authentication: Authentication,
        audit: Audit,
        activity: Activity,
        hosted: Hosted,
        schedule: Callable[[], None],
        message_of: Callable[[SessionRecord], str | None],
    ) -> None:
        self._sessions, self.changes = sessions, 0
        self.entry = entry = Entry(secret)
        self.apps = Apps(config, sessions, members, team, audit, hosted, entry, self._announce)
        self.app_proxy = AppProxy(self.apps, members, hosted, activity)
        folder, database = state / "service-secrets", sessions.store.database
        definitions = Definitions(folder, database, submissions, authentication.principal_of)
        self.services = Services(
            definitions, sessions, members, team, message_of, schedule, self._announce
        )

    def forget_party(self, name: str) -> None:
        """Or a later project of that name would inherit its rights."""
        self.services.forget_party(name)
        self.apps.forget_party(name)

    def close(self) -> None:
        self.services.close()
        self.app_proxy.close()

    def _announce(self) -> None:
        self.changes += 1
        self._sessions.wake_listeners()
