import asyncio
from types import SimpleNamespace

import pytest

from aliquot.control.vfolders import uploads
from aliquot.control.vfolders.files import spooled
from aliquot.engines.content import no_content


@pytest.mark.anyio
async def test_a_sweep_takes_only_what_an_earlier_controller_has_spooled(tmp_path):
    store = SimpleNamespace(spool=tmp_path, new_file=tmp_path.joinpath, do=asyncio.to_thread)
    for name in ("spooled-0123456789abcdef", "upload"):
        (tmp_path / name).touch()
    async with spooled(store, no_content()) as ours:
        uploads.sweep(store)
        assert {each.name for each in store.spool.iterdir()} == {ours.name, "upload"}
