"""The routes for users, projects, keys and reports, as typed calls."""

from collections.abc import Sequence
from typing import TypeVar

from aliquot.client.api import segment
from aliquot.client.connection import Connection
from aliquot.model import team_requests as requests
from aliquot.model import team_views as views
from aliquot.model.validation import Input, View

ViewT = TypeVar("ViewT", bound=View)


class TeamApi:
    def __init__(self, connection: Connection) -> None:
        self._request = connection.request

    async def users(self) -> list[views.UserView]:
        return await self._list(views.UserView, "users")

    async def add_user(self, request: requests.UserRequest) -> views.UserView:
        return await self._post(views.UserView, "users", request)

    async def change_user(self, name: str, change: requests.UserChange) -> views.UserView:
        return await self._post(views.UserView, f"users/{segment(name)}", change)

    async def projects(self) -> list[views.ProjectView]:
        return await self._list(views.ProjectView, "projects")

    async def add_project(self, request: requests.ProjectRequest) -> views.ProjectView:
        return await self._post(views.ProjectView, "projects", request)

    async def change_project(self, name: str, change: requests.ProjectChange) -> views.ProjectView:
        return await self._post(views.ProjectView, f"projects/{segment(name)}", change)

    async def remove_project(self, name: str) -> None:
        await self._request("POST", f"projects/{segment(name)}/remove")

    async def set_member(self, name: str, request: requests.MemberRequest) -> views.ProjectView:
        return await self._post(views.ProjectView, f"projects/{segment(name)}/members", request)

    async def keys(self) -> list[views.KeyView]:
        return await self._list(views.KeyView, "keys")

    async def create_key(self, request: requests.KeyRequest) -> views.NewKey:
        return await self._post(views.NewKey, "keys", request)

    async def revoke_key(self, key_id: str) -> views.KeyView:
        if key_id.startswith("aq_"):  # The key itself, which must stay out of a URL.
            key_id = key_id.split("_")[1]
        return await self._post(views.KeyView, f"keys/{segment(key_id)}/revoke", None)

    async def usage(
        self, by: Sequence[str] | None, **narrowing: str | None
    ) -> list[views.UsageRow]:
        groupings = by if isinstance(by, str) else ",".join(by or ())
        return await self._list(views.UsageRow, "usage", by=groupings, **narrowing)

    async def audit(self, **query: object) -> list[views.AuditEntry]:
        return await self._list(views.AuditEntry, "audit", **query)

    async def _list(self, kind: type[ViewT], path: str, **query: object) -> list[ViewT]:
        reply = await self._request("GET", path, **query)
        return list(map(kind.model_validate, reply.json()))

    async def _post(self, kind: type[ViewT], path: str, request: Input | None) -> ViewT:
        body = request and request.model_dump(mode="json", exclude_unset=True)
        return kind.model_validate((await self._request("POST", path, body)).json())
