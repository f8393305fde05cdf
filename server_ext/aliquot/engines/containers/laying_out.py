"""Making a member's folder on its node, and sending its files there."""

import asyncio
from pathlib import Path

from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.remote import Helper, upload
from aliquot.engines.content import content_of, no_content
from aliquot.engines.protocol import MemberSpec
from aliquot.engines.stamps import stamps_in


async def lay_out(spec: MemberSpec, helper: Helper) -> None:
    """It can be repeated."""
    if await helper.call(Service.lay_out, spec):
        await _fill(spec, helper)
    if spec.input:
        await upload(await helper.open(Service.put_input, spec.ref), content_of(spec.input))


async def _fill(spec: MemberSpec, helper: Helper) -> None:
    if spec.bundle:
        await upload(await helper.open(Service.edit_files, spec.ref), content_of(spec.bundle))
    if spec.leaders_outputs:
        await _restore(spec, spec.leaders_outputs, helper)
        await helper.call(Service.take_all_as_sent, spec.ref)
    if spec.earlier_outputs:
        await _restore(spec, spec.earlier_outputs, helper)
    await helper.call(Service.note_filled, spec.ref)


async def _restore(spec: MemberSpec, folder: Path, helper: Helper) -> None:
    for name, stamp in (await asyncio.to_thread(stamps_in, folder)).items():
        channel = await helper.open(Service.restore, spec.ref, name, stamp)
        await upload(channel, no_content() if stamp.link else content_of(folder / name))
