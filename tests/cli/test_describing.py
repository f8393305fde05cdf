from dataclasses import replace

from aliquot.cli.describing import node_rows
from aliquot.control.inventory import NodeEntry
from aliquot.control.node_views import node_view
from aliquot.model.conditions import Conditions, ForeignKind, ForeignUse
from aliquot.model.config import NodeConfig
from aliquot.model.quantities import GiB
from tests.support.queues import node


def view_of(each):
    return node_view(NodeEntry(each.name, NodeConfig(), each.topology), each, None)


def test_a_node_shows_why_it_is_closed_and_what_other_people_s_pods_hold():
    pod = ForeignUse("k1-0", 0, 1000, "vision", "train-0", kind=ForeignKind.POD)
    held = Conditions((pod,), closed="It is cordoned.", foreign_cpu=1500, foreign_memory=2 * GiB)
    view = view_of(replace(node("k1", 1), conditions=held, network="prod"))
    assert (view.cluster, view.free_cpu, view.foreign_cpu) == ("prod", 6.5, 1.5)
    assert [row[-1] for row in node_rows(view)] == [
        "other people's pods (1.5)",
        "It is cordoned.",
        "other people's pods (2 GiB)",
        "the pod `vision/train-0` (1)",
    ]


def test_a_node_outside_any_cluster_shows_none_of_that():
    view = view_of(node("a", 1))
    assert (view.cluster, view.closed) == (None, None)
    assert not any(row[-1] for row in node_rows(view))
