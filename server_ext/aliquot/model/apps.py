"""Apps: web servers inside a member, which a browser reaches through the controller."""

import re
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from aliquot.model.fields import Identifier, Integer, Name, Seconds, Text
from aliquot.model.requests import Argument, Command, Variables
from aliquot.model.validation import Input, View

APP_ID = "aq-[0-9a-f]{16}"
"""It is also the first label of the app's host name."""
OWN_PATH = "/.aliquot/"
"""What is below it on an app's host is never passed on."""
ENTRANCE = f"{OWN_PATH}enter"

Port = Annotated[Integer, Field(ge=1, le=65535)]
_HeaderName = Annotated[str, Field(pattern="^[A-Za-z0-9-]{1,64}$")]
_HeaderValue = Annotated[str, Field(pattern="^[ -~]{1,1024}$")]
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_GIVEN = {"port", "token"}


def filled(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


class AppTemplate(Input):
    """`{port}`, `{token}` and each parameter's name in braces stand for their values."""

    title: Name | None = None
    command: Command
    parameters: dict[Annotated[str, Field(pattern=r"^[a-z]\w*$")], Argument] = {}
    """With their defaults."""
    env: Variables = {}
    headers: dict[_HeaderName, _HeaderValue] = {}
    """Added to each request, so that the app can refuse whoever comes another way."""
    keep_host: bool = False
    """Show it the browser's host name, and not `localhost`."""
    start_timeout: Seconds = 120

    @model_validator(mode="after")
    def _uses_its_placeholders(self) -> Self:
        if not any("{port}" in text for text in (*self.command, *self.env.values())):
            raise ValueError("its command or env must have {port}, where the app is to listen.")
        if any("{token}" in part for part in self.command):
            raise ValueError("other accounts can see a command. Pass {token} in env.")
        if taken := _GIVEN & self.parameters.keys():
            raise ValueError(f"parameters: Aliquot gives {min(taken)!r} itself. Use another name.")
        return self


def _built_in(title: str, command: str, **more: object) -> AppTemplate:
    """Unchecked, since building a validator would slow every start."""
    return AppTemplate.model_construct(title=title, command=tuple(command.split()), **more)  # type: ignore[arg-type]


BUILT_IN_TEMPLATES = {
    "tensorboard": _built_in(
        "TensorBoard",
        "tensorboard --host=127.0.0.1 --port={port} --logdir={logdir} --load_fast=false",
        parameters={"logdir": "."},
    ),
    "jupyterlab": _built_in(
        "JupyterLab",
        "jupyter lab --no-browser --allow-root --ip=127.0.0.1 --port={port} "
        "--ServerApp.port_retries=0 --ServerApp.base_url=/ --ServerApp.root_dir={folder} "
        # A process member has its owner's home, and would overwrite their open tabs.
        "--LabApp.default_url=/lab/workspaces/aliquot-app",
        parameters={"folder": "."},
        env={"JUPYTER_TOKEN": "{token}"},
        headers={"Authorization": "token {token}"},
    ),
    "code-server": _built_in(
        "code-server",
        "code-server --bind-addr=127.0.0.1:{port} --auth=password --disable-telemetry "
        "--disable-update-check {folder}",
        parameters={"folder": "."},
        env={"HASHED_PASSWORD": "{token}"},
        headers={"Cookie": "code-server-session={token}"},
    ),
    "mlflow": _built_in(
        "MLflow",
        "mlflow server --host=127.0.0.1 --port={port} --workers=1 --backend-store-uri={store}",
        parameters={"store": "sqlite:///mlflow.db"},
        env={"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    ),
}


class AppsConfig(Input):
    url: Text | None = None
    """With `*` for an app's name, as in `https://*.apps.example.org`."""
    templates: dict[Identifier, AppTemplate] = {}

    @model_validator(mode="after")
    def _is_a_wildcard(self) -> Self:
        if self.url and not re.fullmatch(r"https?://\*(\.[\w-]+)+(:\d+)?/?", self.url, re.ASCII):
            raise ValueError("url must be like https://*.apps.example.org, with no path.")
        return self


class AppRequest(Input):
    template: Identifier | None = None
    """Start that, unless it runs already with these parameters."""
    parameters: dict[Identifier, Argument] = Field(default={}, max_length=16)
    port: Port | None = None
    """Instead: one on which the member listens."""
    member: Name | None = None
    """By default the first."""

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.template is None) == (self.port is None):
            raise ValueError("Give either a template, such as tensorboard, or a port.")
        if self.port and self.parameters:
            raise ValueError("parameters: only a template has them.")
        return self


class Sharing(Input):
    party: Name
    """A user or a project."""
    shared: bool = True
    """False takes it back."""


class TemplateView(View):
    name: str
    title: str
    parameters: dict[str, str]
    """With their defaults."""


class AppView(View):
    id: str
    title: str
    owner: str
    session_id: str
    session_name: str
    member: str
    template: str | None
    parameters: dict[str, str]
    port: int | None
    """Inside its member."""
    shared_with: list[str]
    created_at: datetime


class Ticket(View):
    """It admits one browser, once, within a minute."""

    label: str
    """The first label of the app's host name."""
    path: str
    """With the ticket in its query."""
    origin: str | None
    """Where a domain for apps is configured. Otherwise use `LABEL.localhost` and Jupyter's port."""
