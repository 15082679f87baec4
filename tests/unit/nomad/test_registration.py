"""When a node registered. tests/debian/test_devices.py holds the same to a real Nomad."""

from datetime import UTC, datetime
from math import inf
from unittest import mock

import msgspec
import pytest

from sherpa_py.cluster.whole import WholeCluster
from sherpa_py.nomad.model import NodeRead
from sherpa_py.nomad.node_wire import NodeBody


def node_with(*events, **fields):
    body = {
        "ID": "a",
        "Name": "a",
        "Datacenter": "dc1",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
        "CreateIndex": 1,
        "ModifyIndex": 1,
        "Events": [{"Subsystem": name, "Timestamp": datetime.fromtimestamp(at, UTC)} for name, at in events],
    }
    return msgspec.json.decode(msgspec.json.encode(body | fields), type=NodeBody).ours()


@pytest.mark.parametrize(
    ("node", "registered"),
    [
        (node_with(("Cluster", 1000), ("Drain", 2000), StatusUpdatedAt=2000), 1000),
        (node_with(("Cluster", 1000), ("Driver", 5)), 1000),
        (node_with(("Storage", 5), StatusUpdatedAt=2000), 2000),
        (node_with(("Cluster", 0)), inf),
        (node_with(Events=None), inf),
    ],
)
def test_only_the_servers_clock_says_when_a_node_registered(node, registered):
    assert node.registered == registered


@pytest.mark.parametrize(("create_index", "registered"), [(1, 1000), (7, 2000)])
async def test_the_cache_keeps_the_earlier_time_unless_the_node_was_purged(create_index, registered):
    whole = WholeCluster()
    for node in (node_with(("Cluster", 1000)), node_with(("Cluster", 2000), CreateIndex=create_index)):
        await whole.fetch_node("a", mock.Mock(node=mock.AsyncMock(return_value=NodeRead(1, node))))
    assert whole.nodes["a"].node.registered == registered
