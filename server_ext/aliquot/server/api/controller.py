"""The routes for the controller itself. Their docstrings are the API's documentation."""

import asyncio
import os
from typing import Any

from aliquot import __version__
from aliquot.client import logging_out
from aliquot.client.home import host_id
from aliquot.control.access import Access
from aliquot.control.terms import usual_project
from aliquot.model import views
from aliquot.model.errors import Conflict
from aliquot.server.api import openapi
from aliquot.server.api.routing import Call, route


@route("GET", "info", Access.USER)
async def info(call: Call) -> views.Info:
    """Describe the controller, and the caller as it sees them."""
    controller, caller = call.controller, call.principal
    account, config = controller.identities.of(caller).as_process, controller.inventory.config
    warnings = [controller.keys.notice_for(caller)]
    if caller.name == controller.team.owner:
        warnings.append(await asyncio.to_thread(logging_out.warning))
    return views.Info(
        version=__version__,
        installation=controller.installation,
        user=caller.name,
        admin=caller.is_admin,
        projects=dict(sorted(caller.projects.items())),
        project=usual_project(caller),
        is_shared=len(controller.team.users) > 1,
        host_id=host_id(account.uid if account else None),
        mode=call.host.mode,
        pid=os.getpid() if caller.is_admin else None,
        demo=controller.home.demo,
        state_folder=str(controller.home.state) if caller.is_admin else None,
        start_timeout=config.controller.start_timeout,
        workdir_limit=config.controller.workdir_limit,
        images=[views.ImageView(**dict(each)) for each in config.images],
        warnings=list(filter(None, warnings)),
    )


@route("GET", "openapi.json", Access.USER)
async def specification(call: Call) -> dict[str, Any]:
    """This document."""
    return openapi.document()


@route("POST", "shutdown", Access.ADMIN, status=204, audited=True)
async def shutdown(call: Call) -> None:
    """End a controller that is not part of a JupyterLab. Members keep running."""
    if call.host.mode == "embedded":
        raise Conflict(
            f"The controller is part of a Jupyter server (process {os.getpid()}). Stop that."
        )
    call.once_answered.append(call.host.on_shutdown)
