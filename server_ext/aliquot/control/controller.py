"""The controller's parts, put together, and the operations that change sessions."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager

from aliquot.client.home import Home
from aliquot.control import lifecycle, node_views
from aliquot.control.access import Principal
from aliquot.control.activity import Activity
from aliquot.control.administration import Administration
from aliquot.control.audit import Audit
from aliquot.control.authentication import Authentication
from aliquot.control.backstop import Backstop
from aliquot.control.bulletin import Bulletin
from aliquot.control.enrolment import Enrolment
from aliquot.control.feed import Feed, Listener
from aliquot.control.hub import Hub
from aliquot.control.identities import Identities
from aliquot.control.inventory import Inventory
from aliquot.control.keys import Keys
from aliquot.control.leases import Leases
from aliquot.control.locating import database_of
from aliquot.control.member_tokens import MemberTokens
from aliquot.control.members import Members
from aliquot.control.meter import Meter
from aliquot.control.mlflow.parts import Mlflow
from aliquot.control.mlflow.starting import Starter
from aliquot.control.monitor import Monitor
from aliquot.control.outputs import Outputs
from aliquot.control.pruner import keep_pruning
from aliquot.control.reclaimer import Reclaimer
from aliquot.control.reconciler import Reconciler
from aliquot.control.runner import Runner
from aliquot.control.scheduler import Scheduler
from aliquot.control.secret_files import SecretFiles
from aliquot.control.series.recorder import Recorder
from aliquot.control.session_files import SessionFiles
from aliquot.control.sessions import Sessions
from aliquot.control.submissions import Submissions
from aliquot.control.team import Team
from aliquot.control.turns import Turns
from aliquot.control.vfolders.parts import Vfolders
from aliquot.control.web.parts import Web
from aliquot.db.database import Database
from aliquot.db.records import SessionRecord
from aliquot.db.store import Store
from aliquot.db.team_store import TeamStore
from aliquot.model.config import load_config
from aliquot.model.errors import Conflict
from aliquot.model.node_views import NodeTelemetry, NodeView, UsageView
from aliquot.model.requests import NodeRequest
from aliquot.model.states import Reason


class Controller:
    """Lives on one event loop. A change and its commit have no await between them."""

    def __init__(
        self, home: Home, sessions: Sessions, inventory: Inventory, monitor: Monitor
    ) -> None:
        self.home, self.sessions, self.inventory, self.monitor = home, sessions, inventory, monitor
        self.database, config = sessions.store.database, inventory.config
        self.installation = sessions.store.installation()

        team_store, tokens = TeamStore(self.database), MemberTokens(home.state, sessions)
        self.audit = Audit(team_store)
        self.team = team = Team(team_store, self.audit, config.team)
        self.keys = Keys(team_store, team, self.audit)
        self._hub = Hub.configured(config.hub, team)
        self.authentication = Authentication(team, self.keys, tokens, self._hub)
        self.identities = Identities(team, inventory)
        self.administration = Administration(team, self.identities, sessions, inventory)

        self._secrets = SecretFiles(home.state / "secrets")
        self._secrets.keep_only(sessions.live)
        sessions.observe(self._erase_secrets_once_ended)
        self.files = SessionFiles(home.state, config.controller.workdir_limit)
        principal_of = self.authentication.principal_of
        self.vfolders = vfolders = Vfolders(
            home, sessions, inventory, team, self.identities, self.audit, principal_of
        )
        self.members = Members(sessions, inventory)
        self.outputs = Outputs(inventory, self.files)
        foresight = vfolders.caches.foresight
        self._scheduler = scheduler = Scheduler(sessions, inventory, monitor, team, foresight)
        self.bulletin, self.turns = Bulletin(sessions, scheduler, inventory, monitor), Turns()
        self.meter = Meter(sessions, monitor)
        self.recorder = Recorder(sessions, monitor)
        self.mlflow = mlflow = Mlflow(
            home.state / "mlflow",
            sessions,
            inventory,
            monitor,
            team,
            self.members,
            self._secrets,
            tokens,
            principal_of,
        )
        self.submissions = Submissions(
            sessions,
            inventory,
            monitor,
            scheduler,
            team,
            self.identities,
            self.audit,
            self._secrets,
            self.files,
            vfolders.mounts,
            mlflow,
        )
        self.mlflow_starter = Starter(team, mlflow.hosted, self.submissions, self.files, vfolders)
        self._backstop = Backstop(sessions, inventory, monitor)
        self.activity = Activity(sessions, monitor)
        self.reclaimer = Reclaimer(
            sessions, inventory, scheduler, self.activity, self.members, self._secrets
        )
        self.web = Web(
            home.state,
            config.apps,
            tokens.secret_for("apps"),
            sessions,
            self.members,
            self.submissions,
            team,
            self.authentication,
            self.audit,
            self.activity,
            mlflow.hosted,
            scheduler.run,
            lambda record: self.bulletin.whole_session(record).message,
        )
        self._feed = Feed(
            sessions, scheduler, inventory, self.bulletin, vfolders.catalogue, self.web
        )
        self.files.needed_later = self.web.services.definitions.uploads
        self._leases = Leases(sessions, self.reclaimer.outwait_cell)
        self._enrolment = Enrolment(sessions, inventory)
        self._runner = Runner(
            sessions, inventory, monitor, self._secrets, self.files, tokens, vfolders, mlflow
        )

    @classmethod
    @asynccontextmanager
    async def running(
        cls, home: Home, on_lost: Callable[[], object]
    ) -> AsyncIterator["Controller"]:
        """The caller holds the home's lock. Leaving stops the controller, and no member.

        The caller must leave if `on_lost` is called: the database may have another controller.
        """
        config = load_config(home.config_file, demo=home.demo)
        async with AsyncExitStack() as parts:
            database = Database(database_of(home, config), backups=home.state / "backups")
            parts.callback(database.close)
            database.on_lost, store = on_lost, Store(database)
            sessions = Sessions(store)
            inventory = Inventory(config, home, store.installation())
            parts.push_async_callback(inventory.close)
            await inventory.load(store.added_nodes())
            monitor = Monitor(sessions, inventory)
            await monitor.refresh_devices(patience=None)  # Before anything can be placed.
            self = cls(home, sessions, inventory, monitor)
            if self._hub:
                parts.push_async_callback(self._hub.close)
            for part in (self._scheduler, self._leases, self.meter, self.recorder):
                parts.callback(part.close)
            parts.push_async_callback(self.vfolders.close)
            parts.push_async_callback(self.mlflow.close)
            parts.push_async_callback(self._runner.close)
            parts.callback(self.web.close)
            reconciler = Reconciler(self.sessions, self.inventory, self._scheduler, self.files)
            await reconciler.catch_up()
            for work in (
                reconciler.run(),
                reconciler.hold_on(),
                monitor.run(),
                self.recorder.run(),
                self.reclaimer.run(),
                self.vfolders.run(),
                keep_pruning(sessions, inventory),
            ):
                parts.callback(asyncio.create_task(work).cancel)
            yield self

    @property
    def has_work(self) -> bool:
        """A service may be between two tries."""
        return bool(self.sessions.live) or self.web.services.want_replicas

    async def add_node(self, request: NodeRequest) -> NodeView:
        return self.bulletin.node(await self._enrolment.add(request))

    def remove_node(self, name: str) -> None:
        self._enrolment.remove(name)

    def set_drained(self, name: str, is_drained: bool, reason: str | None = None) -> NodeView:
        if is_drained:
            self._scheduler.pools.drain(name, reason)
        else:
            self._scheduler.pools.resume(name)
        self._scheduler.run()
        return self.bulletin.node(name)

    def stop(self, principal: Principal, *records: SessionRecord) -> list[SessionRecord]:
        """All at once, so that the room of one does not start another."""
        event = lifecycle.StopRequested(Reason.STOPPED, f"Stopped by {principal.name}.")
        self.sessions.apply_all({each.id: event for each in records if not each.state.ended})
        return [self.sessions.get(each.id) for each in records]

    def restart(self, record: SessionRecord, run: int) -> SessionRecord:
        if not (kind := record.spec.kind).is_attended:
            raise Conflict(f"A {kind} session does not restart in place. Submit the command again.")
        self.members.running(record)
        if run != record.run:
            return record
        return self.sessions.apply(record.id, lifecycle.RestartRequested())

    def rename(self, record: SessionRecord, name: str) -> SessionRecord:
        self.sessions.apply(record.id, lifecycle.Renamed(name))
        self._scheduler.run()  # Others' reasons for waiting may name it.
        return self.sessions.get(record.id)

    async def nodes(self) -> Iterator[NodeView]:
        await self.monitor.refresh_devices()
        return self.bulletin.nodes()

    async def telemetry(self) -> list[NodeTelemetry]:
        await self.monitor.refresh_all()
        samples = self.monitor.samples
        return [
            node_views.telemetry(name, samples[name])
            for name in self.inventory.nodes
            if name in samples
        ]

    async def usage(self, record: SessionRecord) -> list[UsageView]:
        self.members.running(record)
        everyone = [usage for node in await self.telemetry() for usage in node.members]
        return [usage for usage in everyone if usage.session_id == record.id]

    async def events(
        self,
        principal: Principal,
        after: int | None,
        only: SessionRecord | None,
        *,
        hold: bool,
        telemetry: bool,
    ) -> AsyncGenerator[str, None]:
        """Each is an `Event`, as JSON, or a `Part` of one."""
        session_id = only.id if only else None
        listener = Listener(self._feed, principal, session_id, telemetry=telemetry)
        with ExitStack() as interests:
            if session_id is None:
                await self.monitor.refresh_devices()
                interests.enter_context(self.monitor.listened_to(for_telemetry=telemetry))
            elif hold:
                interests.enter_context(self._leases.hold(session_id))
            async with aclosing(listener.messages(after)) as events:
                async for event in events:
                    yield event

    def _erase_secrets_once_ended(self, record: SessionRecord) -> None:
        if record.state.ended:
            self._secrets.erase(record.id)
