"""The very tests of Docker hosts, with a cluster attached instead."""

import pytest

from tests.browser import conftest as browser
from tests.browser import test_containers as in_a_browser
from tests.containers import test_ranks as ranks
from tests.containers import test_sessions as sessions
from tests.containers import test_vfolders as vfolders
from tests.support.clusters import ON_A_CLUSTER
from tests.support.waiting import eventually

pytestmark = ON_A_CLUSTER

open_lab = browser.open_lab


@pytest.fixture
def two_nodes(pods):
    return pods


@pytest.fixture
def farm(pods):
    pods.fs = pods.files()
    return pods


@pytest.fixture
def page(site, kubectl, open_lab):
    site.configure(kubectl.table("shares = true"))
    page = open_lab(site.lab())
    eventually(lambda: not any(node.unreachable for node in site.client().nodes()), 120)
    yield page
    for session in site.client().sessions():
        session.stop()
    eventually(lambda: not kubectl.leftovers())


test_pytorch = sessions.test_pytorch_trains_across_both_hosts_with_a_bare_torchrun
test_roles = sessions.test_roles_have_their_own_sizes_commands_and_names
test_outputs = sessions.test_code_goes_along_and_results_come_back_without_overwriting_edits
test_memory = sessions.test_a_member_over_its_memory_is_told_so
test_adoption = sessions.test_a_killed_controller_loses_no_member_output_or_file
test_distributed_cells = ranks.test_the_example_trains_on_both_hosts_and_pulls_the_weights_back
test_ranks_restart = ranks.test_files_follow_the_ranks_which_restart_in_their_containers
test_notebook = in_a_browser.test_a_notebook_runs_on_another_host_with_its_files
test_merging = vfolders.test_members_on_two_hosts_merge


def test_an_s3_vfolder(farm):
    vfolders.test_one_job_writes_a_checkpoint_on_one_host_and_the_next_reads_it_on_the_other(
        farm, "s3"
    )
