"""What an engine keeps on the controller's disk, for when a node is not there to ask."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from aliquot.engines.containers import calls
from aliquot.engines.containers.channels import Channel
from aliquot.engines.process.supervised import explained
from aliquot.engines.protocol import EngineError, MemberRef
from aliquot.model.topology import Topology

_TOPOLOGY = TypeAdapter(Topology)


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.abandoned = {
            MemberRef(**json.loads(file.read_text())) for file in folder.glob("abandoned/*.json")
        }
        """Members that were given up with their node. It takes no work until they are removed."""

    def topology(self, node: str) -> Topology | None:
        with suppress(OSError, ValidationError):
            return _TOPOLOGY.validate_json((self._folder / f"nodes/{node}.json").read_bytes())
        return None

    def keep_topology(self, node: str, topology: Topology) -> None:
        with suppress(EngineError):
            self._write(f"nodes/{node}.json", _TOPOLOGY.dump_json(topology))

    def forget_topology(self, node: str) -> None:
        (self._folder / f"nodes/{node}.json").unlink(missing_ok=True)

    def abandon(self, ref: MemberRef) -> None:
        self._write(f"abandoned/{ref.id}.json", json.dumps(asdict(ref)).encode())
        self.abandoned.add(ref)

    def forget(self, ref: MemberRef) -> None:
        (self._folder / f"abandoned/{ref.id}.json").unlink(missing_ok=True)
        self.abandoned.discard(ref)

    def log_folder(self, ref: MemberRef) -> Path:
        """It exists once the member has been torn down."""
        return self._folder / "logs" / ref.id

    async def keep_log(self, ref: MemberRef, channel: Channel) -> None:
        draft = self.log_folder(ref).with_name(f".{ref.id}")
        with channel, explained("keep the member's log"):
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            message = await calls.receive(channel)
            while isinstance(message, str):
                with (draft / f"{int(message):020d}").open("wb") as file:
                    while isinstance(message := await calls.receive(channel), bytes):
                        file.write(message)
            draft.rename(self.log_folder(ref))

    def _write(self, name: str, content: bytes) -> None:
        with explained(f"write in {self._folder}"):
            (draft := self._folder / f"{name}.new").parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # The next controller could not read a torn one.
            draft.replace(self._folder / name)
