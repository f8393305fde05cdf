"""The parts, put together."""

from collections.abc import Callable
from pathlib import Path

from aliquot.control.access import Principal
from aliquot.control.inventory import Inventory
from aliquot.control.member_tokens import MemberTokens
from aliquot.control.members import Members
from aliquot.control.mlflow.hosted import Hosted
from aliquot.control.mlflow.runs import Runs
from aliquot.control.mlflow.servers import Servers
from aliquot.control.mlflow.surroundings import Surroundings
from aliquot.control.monitor import Monitor
from aliquot.control.secret_files import SecretFiles
from aliquot.control.sessions import Sessions
from aliquot.control.team import Team


class Mlflow:
    def __init__(
        self,
        folder: Path,
        sessions: Sessions,
        inventory: Inventory,
        monitor: Monitor,
        team: Team,
        members: Members,
        secrets: SecretFiles,
        tokens: MemberTokens,
        principal_of: Callable[[str], Principal],
    ) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        for left in folder.glob("*.sock"):
            left.unlink()
        trusts_everyone = inventory.config.team.trust_everyone
        self.hosted = hosted = Hosted(folder, sessions, team, members, tokens, trusts_everyone)
        self.servers = servers = Servers(folder / "projects", team, hosted)
        self.runs = runs = Runs(folder / "runs", sessions, servers, monitor)
        self.surroundings = Surroundings(
            sessions, inventory, secrets, servers, hosted, runs, principal_of
        )

    async def close(self) -> None:
        await self.surroundings.close()
        await self.runs.close()
        self.hosted.close()
