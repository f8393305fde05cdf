"""The routes for the nodes' caches. Their docstrings are the API's documentation."""

from aliquot.control.access import Access
from aliquot.model.cache_requests import CachePart, EvictRequest, WarmRequest
from aliquot.model.cache_views import CachedView, CacheView
from aliquot.model.vfolders import Vfolder
from aliquot.server.api.routing import Call, route


@route("GET", "cache", Access.USER)
async def cache(call: Call) -> CacheView:
    """Show what the nodes' caches hold, their tiers, and each volume's traffic."""
    views = call.controller.vfolders.caches.views
    await views.refresh()
    return views.of(call.principal)


@route("POST", "vfolders/{vfolder}/warm", Access.READER, status=202)
async def warm(call: Call, vfolder: Vfolder, body: WarmRequest) -> list[CachedView]:
    """Begin to fetch its present version. To pin it or name a tier, one must manage it."""
    caches = call.controller.vfolders.caches
    nodes = await caches.warming.warm(call.principal, vfolder, body)
    if body.pin:
        call.controller.audit.note(call.principal, "pin_vfolder", vfolder.full_name)
    ours = {(vfolder.full_name, body.path, node) for node in nodes}
    entries = caches.views.of(call.principal).entries
    return [
        e
        for e in entries
        if (e.vfolder, e.path, e.node) in ours and e.state not in ("outdated", "lazy")
    ]


@route("POST", "vfolders/{vfolder}/unpin", Access.MANAGER, status=204)
async def unpin(call: Call, vfolder: Vfolder, body: CachePart) -> None:
    """Let it make way for other data again."""
    await call.controller.vfolders.caches.warming.unpin(vfolder, body)


@route("POST", "vfolders/{vfolder}/evict", Access.MANAGER, status=204)
async def evict(call: Call, vfolder: Vfolder, body: EvictRequest) -> None:
    """Stop its warm-ups and take it out. What is in use or pinned stays, and the answer is 409."""
    await call.controller.vfolders.caches.warming.evict(vfolder, body)
