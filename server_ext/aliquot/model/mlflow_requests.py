"""What clients send about MLflow."""

from typing import Annotated

from pydantic import Field

from aliquot.model.fields import Identifier, Image, Name, Text, WrittenAmount, WrittenSize
from aliquot.model.requests import Variables
from aliquot.model.validation import Input


class MlflowSetting(Input):
    uri: Annotated[Text, Field(max_length=1024)] | None
    """Of a tracking server that exists. Null leaves the project without one."""
    secrets: Variables = Field(default={}, repr=False)
    """Write-only variables for the project's sessions, such as `MLFLOW_TRACKING_TOKEN`."""


class MlflowStart(Input):
    """A server that has run before keeps its vfolder; and its image, environment and `env`, unless
    one of those is given."""

    vfolder: Name | None = None
    """Holds its database and artifacts. By default the project's `mlflow`, which is made."""
    image: Image | None = None
    environment: Text | None = None
    """Either must have MLflow. By default it runs in the controller's own Python."""
    env: Variables | None = None
    cpu: WrittenAmount | None = None
    memory: WrittenSize | None = None
    pool: Identifier | None = None
    selector: dict[Identifier, Name] | None = None
