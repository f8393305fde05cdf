import json
import time

import pytest

from aliquot.control.pruner import prune
from aliquot.model.errors import NotFound
from tests.support.controllers import ME, home_of, running_in, submit, until
from tests.support.site import until_file

pytestmark = pytest.mark.anyio

DAY = 86400


async def first_event(controller, after):
    events = controller.events(ME, after, None, hold=False, telemetry=False)
    try:
        return json.loads(await anext(events))["type"]
    finally:
        await events.aclose()


async def test_old_logs_history_and_audit_entries_go_and_the_rest_stays(site, tmp_path):
    async with running_in(home := home_of(site)) as controller:
        sessions, logs = controller.sessions, home.state / "process/logs"
        script = 'echo said; echo 42 > "$ALIQUOT_RESULT"; exit 1'
        old = await submit(controller, ["sh", "-c", script], retries=1, gpu=0.5)
        await until(controller, old, state="failed")
        live = await submit(controller, until_file(tmp_path / "never"))
        await until(controller, live, state="running")

        await prune(sessions, controller.inventory, time.time() + 89 * DAY)
        assert (len(list(logs.iterdir())), await first_event(controller, 1)) == (3, "session")

        await prune(sessions, controller.inventory, time.time() + 91 * DAY)
        assert [folder.name for folder in logs.iterdir()] == [f"{live}-1-main1"]
        assert {entry.session_id for entry in sessions.store.history()} == {live}
        assert await first_event(controller, 1) == "snapshot"
        record = sessions.get(old)
        with pytest.raises(NotFound, match=r"logs and history were removed on .* log_period"):
            controller.members.output(record, None, None, 0, None, follow=False)
        assert "were removed" in controller.bulletin.whole_session(record).notes[-1]
        assert controller.outputs.result(record, "main1", None).read_text() == "42\n"
        assert len(sessions.store.grants_since(0)) == 3
        assert len(controller.audit.entries(None, None, 10)) == 2

        await prune(sessions, controller.inventory, time.time() + 731 * DAY)
        assert controller.audit.entries(None, None, 10) == []
