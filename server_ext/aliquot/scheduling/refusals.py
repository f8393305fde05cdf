"""Why no amount of waiting for others would let a session start."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from aliquot.allocation.gpus import of_model, suitable
from aliquot.model.conditions import UNDISTURBED
from aliquot.model.errors import quoted, suggestion
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Layout, Resource, Resources
from aliquot.model.states import Reason
from aliquot.model.topology import DeviceKind
from aliquot.scheduling import shortages
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.gangs import find_seats
from aliquot.scheduling.parties import NAME_LABEL, Node, Waiting
from aliquot.scheduling.placements import pack
from aliquot.scheduling.wording import NAMED, Why, amount, asked, listed, out_of_service

_NO_CONTAINERS = (
    "No node of the pool runs containers. `aliquot node add ssh://HOST` adds one, and "
    "`aliquot node add unix:///var/run/docker.sock` lets this machine."
)
_ONLY_CONTAINERS = "The pool's nodes run only containers. Give an image."


def never_fits(cluster: Cluster, session: Waiting) -> Why | None:
    empty = cluster.emptied()
    if session.layout.roles:
        return _roles_never_fit(empty, session)
    if empty.has_room(session):
        return None
    resumed, nodes = _changed(empty, session, _resumed)
    if resumed.has_room(session):
        names = listed([node.name for node in nodes], "and" if session.layout.members > 1 else "or")
        message = f"It needs {names}, which {'are' if len(nodes) > 1 else 'is'} drained."
        return Why(Reason.NODE_DRAINED, f"{message} `aliquot node resume` lets it start.")
    reopened, nodes = _changed(resumed, session, _reopened)
    if reopened.has_room(session):
        node = nodes[0]
        message = f"It needs {node.name}, which takes no new work. {node.conditions.closed}"
        return Why(Reason.NODE_DRAINED, message)
    mended, nodes = _changed(reopened, session, _mended)
    if mended.has_room(session):
        if away := next((node for node in nodes if node.conditions.unreachable), None):
            message = f"It needs {away.name}, which cannot be used. {away.conditions.unreachable}"
            return Why(Reason.NODE_UNREACHABLE, message)
        return Why(Reason.GPU_OUT_OF_SERVICE, _awaiting_repair(nodes[0], session.resources))
    return Why(Reason.UNSCHEDULABLE, _beyond_every_node(mended, session))


def _roles_never_fit(empty: Cluster, session: Waiting) -> Why | None:
    for part in session.parts():
        if why := never_fits(empty, part):
            return replace(why, message=f"For the role {part.role}: {why.message}")
    if find_seats(session, empty, pack):
        return None
    if all(node.is_open and not node.conditions.faults for node in empty.nodes):
        if empty.choice_of_networks(session):
            message = f"No one network of the pool can hold {session.describe()} at once"
            return Why(Reason.UNSCHEDULABLE, f"{message}, and a gang stays within one.")
        return Why(Reason.UNSCHEDULABLE, f"The pool cannot hold {session.describe()} at once.")
    closed = [n for n in empty.nodes if n.conditions.closed and n.matches(session.layout)]
    cause = "".join(f" {n.name} takes no new work. {n.conditions.closed}" for n in closed[:NAMED])
    message = f"The nodes in service cannot hold {session.describe()}.{cause}"
    return Why(Reason.NODE_DRAINED, message)


def _resumed(node: Node) -> Node:
    return replace(node, is_drained=False) if node.is_drained else node


def _reopened(node: Node) -> Node:
    conditions = node.conditions
    return replace(node, conditions=replace(conditions, closed=None)) if conditions.closed else node


def _mended(node: Node) -> Node:
    return replace(node, conditions=UNDISTURBED) if node.conditions != UNDISTURBED else node


def _changed(
    cluster: Cluster, session: Waiting, change: Callable[[Node], Node]
) -> tuple[Cluster, list[Node]]:
    """Also gives the nodes, as they were, that have gained useful room by it."""
    trial = cluster.fork()
    for node in cluster.nodes:
        if (changed := change(node)) is not node:
            trial.put(changed)
    gains = trial.useful_room(session) > cluster.room(session)
    return trial, [node for node, gain in zip(cluster.nodes, gains, strict=True) if gain]


def _awaiting_repair(node: Node, request: Resources) -> str:
    faults = node.conditions.faults
    broken = [gpu for gpu in suitable(node.topology, request) if gpu.uuid in faults]
    cause = " ".join(out_of_service(node.name, gpu, faults[gpu.uuid]) for gpu in broken[:NAMED])
    return f"Needs {asked(Resource.GPU, request)}. {cause} It can start once that is mended."


def _beyond_every_node(cluster: Cluster, session: Waiting) -> str:
    request, layout = session.resources, session.layout
    if not cluster.nodes:
        return "The pool has no nodes. Choose another pool, or add a node to aliquot.toml."
    if not (able := [node for node in cluster.nodes if node.can_run(layout)]):
        return _NO_CONTAINERS if layout.in_image else _ONLY_CONTAINERS
    if not (selected := [node for node in able if node.matches(layout)]):
        return _no_such_label(able, layout.selector)
    if cluster.room(session).any():
        return _too_many_members(cluster, session)
    if refusal := _only_whole_gpus(selected, request):
        return refusal

    shortage = shortages.nearest(session, cluster)
    assert shortage is not None
    node, lack = shortage.node, shortage.lack
    if lack.resource is Resource.GPU and not lack.available:
        return _gpus_elsewhere(cluster, selected, layout) or _no_such_device(selected, request)
    most = amount(lack.resource, lack.available, request)
    if lack.resource is Resource.CPU and node.kept_cpu and Resource.GPU not in request.kinds:
        return (
            f"The pool keeps CPUs for sessions with a GPU, and leaves others at most {most}. "
            "Ask for no more, or leave cpu out to share the CPUs without reserving any."
        )
    return (
        f"No {'selected ' * bool(layout.selector)}node has {asked(lack.resource, request)}"
        f"{'' if shortage.is_alone else ' beside the rest of the request'}. "
        f"Ask for at most {most}, which {node.name} has."
    )


def _too_many_members(cluster: Cluster, session: Waiting) -> str:
    request, layout = session.resources, session.layout
    cause = f"The pool cannot hold {session.describe()}."
    if cluster.room(session).sum() >= layout.members:
        cause = (
            f"The pool could hold {session.describe()} only across several networks, "
            "and a gang stays within one."
        )
    could_share = not (layout.apart or layout.share_devices) and 0 < request.gpu <= WHOLE // 2
    hint = " Members get different GPUs unless you give share_devices." * could_share
    return f"{cause} Ask for at most {cluster.most_members(session)}.{hint}"


def _only_whole_gpus(nodes: Sequence[Node], request: Resources) -> str | None:
    """If a share is asked for, and it is a cluster's setting that leaves no device to share."""
    if not request.gpu % WHOLE or any(suitable(node.topology, request) for node in nodes):
        return None
    for node in nodes:
        kinds = {gpu.kind for gpu in of_model(node.topology, request.gpu_model)}
        if node.network and DeviceKind.GPU in kinds:
            return (
                f"The cluster {node.network} gives only whole GPUs. Ask for a whole number, or "
                f"have an administrator set `shares = true` under `[clusters.{node.network}]`."
            )
    return None


def _no_such_label(nodes: Sequence[Node], selector: tuple[tuple[str, str], ...]) -> str:
    everyones = [{**node.labels, NAME_LABEL: node.name} for node in nodes]
    for label, wanted in selector:
        if not (values := {labels[label] for labels in everyones if label in labels}):
            hint = suggestion(label, {name for labels in everyones for name in labels})
            return f"No node of the pool has the label {quoted(label)}. {hint}"
        if values.isdisjoint(wanted.split("|")):
            pair = quoted(f"{label}={wanted}")
            return f"No node of the pool has {pair}. {suggestion(wanted, values)}"
    return "No node of the pool has all the selector's labels. Leave one out."


def _gpus_elsewhere(cluster: Cluster, selected: Sequence[Node], layout: Layout) -> str | None:
    having = next((node for node in cluster.nodes if node.topology.gpus), None)
    if having is None or any(node.topology.gpus for node in selected):
        return None
    if having.can_run(layout):
        return f"No selected node has a GPU. {having.name} has: change the selector."
    if layout.in_image:
        return f"No node that runs containers has a GPU. {having.name} has: leave the image out."
    return f"Only nodes that run containers, such as {having.name}, have a GPU. Give an image."


def _no_such_device(nodes: Sequence[Node], request: Resources) -> str:
    models = {gpu.model for node in nodes for gpu in node.topology.gpus}
    if not models:
        cause = "".join(f"{note} " for note in nodes[0].topology.notes)
        return f"No node has a GPU. {cause}Ask for 0 GPUs, or try `aliquot lab --demo`."
    if any(of_model(node.topology, request.gpu_model) for node in nodes):
        if request.gpu_memory:
            return (
                "It is not known how much memory these devices have. "
                "Ask with gpu instead of gpu_memory, such as gpu 1."
            )
        return "These devices cannot be shared. Ask for a whole one: gpu 1."
    if request.gpu_model:
        hint = suggestion(request.gpu_model, models)
        return f"No node has a GPU of the model {quoted(request.gpu_model)}. {hint}"
    return f"No node has a GPU. For another device, name it: gpu_model {quoted(min(models))}."
