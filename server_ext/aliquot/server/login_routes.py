"""The sidebar's private routes for logging in and out. A key goes in, and never comes back."""

import asyncio
import os
from typing import Any

from tornado import web

from aliquot.client.logging_in import log_in
from aliquot.client.login import Login, forget_login
from aliquot.model.errors import Conflict, InvalidInput, Unauthenticated
from aliquot.model.validation import validated_json
from aliquot.server.attachment import Attachment
from aliquot.server.sidebar import SidebarHandler


class _AttachmentHandler(SidebarHandler):
    def initialize(self, attachment: Attachment) -> None:
        self.attachment = attachment


class LoginHandler(_AttachmentHandler):
    @web.authenticated
    async def get(self) -> None:
        """Say which team's controller this server is attached to, if any."""
        attachment = self.attachment
        url = None if attachment.is_local else attachment.destination.url
        if url and url.startswith("unix://"):  # Inside a member, whose route is its own.
            await self.finish({"url": None, "is_fixed": True})
            return
        is_hubs = url is not None and "ALIQUOT_URL" in os.environ and "/services/" in url
        await self.finish({"url": url, "is_fixed": attachment.stays_local or is_hubs})

    @web.authenticated
    async def post(self) -> None:
        if self.attachment.stays_local:
            raise Conflict("This is the demo. Start JupyterLab without --demo to log in.")
        login = validated_json(Login, self.body)
        if not login.key:
            raise InvalidInput(
                "Give your key. An administrator makes one with `aliquot key create`."
            )
        try:
            notes = await log_in(login)
        except Unauthenticated as error:  # Not the browser's own login, as a 401 would say.
            raise InvalidInput(error.message) from None
        await self.attachment.refresh()
        await self.finish({"message": " ".join(notes)})


class LogoutHandler(_AttachmentHandler):
    @web.authenticated
    async def post(self) -> None:
        await asyncio.to_thread(forget_login)
        await self.attachment.refresh()
        await self.finish({})


def login_rules(base_url: str, attachment: Attachment) -> list[Any]:
    return [
        (f"{base_url}aliquot/jupyter/login", LoginHandler, {"attachment": attachment}),
        (f"{base_url}aliquot/jupyter/logout", LogoutHandler, {"attachment": attachment}),
    ]
