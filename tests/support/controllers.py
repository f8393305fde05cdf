"""The real controller in this process."""

import pytest

from aliquot.client.home import Home
from aliquot.control.access import Principal
from aliquot.control.controller import Controller
from aliquot.control.team import account_name
from aliquot.model.requests import SessionRequest
from aliquot.model.team import ProjectRole

MEMBER = {"default": ProjectRole.MEMBER}
ME = Principal(account_name(), "account", is_admin=True, projects=MEMBER)


def home_of(site):
    site.with_one_gpu("[controller]\nstop_grace = 1")
    home = Home(site.home)
    home.create()
    return home


def running_in(home):
    return Controller.running(home, on_lost=lambda: pytest.fail("The database was lost."))


async def submit(controller, command, principal=ME, **fields):
    return (
        await controller.submissions.submit(principal, SessionRequest(command=command, **fields))
    )[0].id


async def until(controller, session_id, **wanted):
    while True:
        record = controller.sessions.get(session_id)
        if all(getattr(record, field) == value for field, value in wanted.items()):
            return record
        assert not record.state.ended, record
        await controller.sessions.changed.wait()
