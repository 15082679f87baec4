import random
from unittest import mock

import pytest

from sherpa_py.kinds.pool.decide.constraints import NodeTraits
from sherpa_py.kinds.pool.decide.fit import Fit
from sherpa_py.kinds.pool.decide.offers import shape_digest
from sherpa_py.kinds.pool.decide.room import UNLIMITED, Room, share_reserved
from sherpa_py.kinds.pool.decide.room_index import RoomIndex
from sherpa_py.kinds.pool.decide.stored import StoredPool
from sherpa_py.kinds.pool.decide.template import NodeTemplate, expect_new_node, with_size_of
from sherpa_py.model.nodes import Cluster, Demands, NodeAllocation, Resources
from tests.support.fake_pool import SIZE, node, work

T4 = "nvidia/gpu/T4"
A10 = "nvidia/gpu/A10"
ANY_TRAITS = NodeTraits({}, complete=False)


def asking(*requests, name="train", **more):
    return work(name, 10, 10, devices=requests, **more)


def room_with(*devices):
    return Room(SIZE, UNLIMITED, ANY_TRAITS, devices=devices)


def new_node(*examples, fit=None, stored=None):
    stored = stored or StoredPool()
    if examples:
        stored = with_size_of(examples, stored)
    return expect_new_node(fit or Fit(), {}, Cluster({}, {}, {}), None, stored, examples)


@pytest.mark.parametrize(
    ("device", "asked", "suits"),
    [
        (T4, "gpu", True),
        (T4, "nvidia/gpu", True),
        (T4, T4, True),
        (T4, A10, False),
        (T4, "amd/gpu", False),
        (T4, "nvidia", False),
        (T4, "gpu/T4", False),
        (T4, "GPU", False),
        ("nvidia/gpu", "gpu", True),
        ("nvidia/gpu", T4, True),
        ("nvidia/gpu", "amd/gpu", False),
        ("gpu", T4, True),
    ],
)
def test_names_match_as_in_nomad(device, asked, suits):
    assert room_with((device, 1)).takes(asking((asked, 1))) == suits


@pytest.mark.parametrize(
    ("requests", "number"),
    [
        ([("gpu", 1)], 4),
        ([("gpu", 2)], 1),
        ([("gpu", 4)], 0),
        ([("gpu", 3), ("gpu", 1)], 1),
        ([("gpu", 1), (A10, 1)], 1),
        ([("gpu", 1), ("fpga", 1)], 0),
    ],
)
def test_each_request_is_served_from_one_model(requests, number):
    assert room_with((A10, 1), (T4, 3)).takes(asking(*requests)) == number


def test_work_with_a_static_port_needs_its_device_too():
    load = asking(("gpu", 1), demands=Demands(ports=(80,)))
    assert (room_with().takes(load), room_with((T4, 4)).takes(load)) == (0, 1)


def test_unpacking_gives_back_the_devices_that_were_taken():
    room = room_with((A10, 1), (T4, 3))
    small = asking(("gpu", 1), name="small")
    large = asking(("gpu", 3), name="large")
    room.pack(small, 1)
    room.pack(large, 1)
    assert room.devices == ()
    room.unpack(small)
    assert room.devices == ((A10, 1),)
    room.unpack(large)
    assert (room.devices, room.packed) == (((A10, 1), (T4, 3)), 0)


@pytest.mark.parametrize("seed", range(20))
def test_the_index_packs_as_a_look_at_every_room_would_and_asks_no_room_in_vain(seed):
    dice = random.Random(seed)
    nodes = [((A10, dice.randint(1, 3)), (T4, dice.randint(1, 8)))[: dice.randint(0, 2)] for _ in range(30)]
    names = ["gpu", T4, A10, "fpga"]
    queue = [
        asking(*((dice.choice(names), dice.randint(1, 3)) for _ in range(dice.randint(0, 2))))
        for _ in range(30)
    ]
    rooms = [room_with(*devices) for devices in nodes]
    index = RoomIndex(queue)
    for position, devices in enumerate(nodes):
        index.add(position, room_with(*devices))

    for load in queue:
        expected = {}
        for position, room in enumerate(rooms):
            if taken := min(room.takes(load), 3 - sum(expected.values())):
                room.pack(load, taken)
                expected[position] = taken
        with mock.patch.object(Room, "takes", autospec=True, side_effect=Room.takes) as takes:
            assert index.spread(load, 3) == expected
        assert takes.call_count == len(expected)


def test_the_index_passes_over_a_room_that_takes_nothing():
    load = asking()
    index = RoomIndex([load])
    index.add(0, room_with())
    index.add(1, room_with())
    with mock.patch.object(index.rooms[0], "takes", return_value=0):
        assert index.spread(load, 2) == {1: 2}


def test_one_node_of_unknown_devices_holds_all_the_work_that_needs_any():
    template = new_node(fit=Fit(4000, 8192)).expected
    load = work("train", 4000, 8192, devices=(("gpu", 8),), apart_from="default/train")
    index = RoomIndex([load])
    index.add(0, template.room())
    assert (index.fill(load, 5), index.fill(load, 5), index.rooms[0].packed) == (0, 0, 10)
    assert (template.why_misfit(load), template.device_count, template.describe_devices()) == ("", 0, "")


def test_stated_devices_count_before_learnt_ones():
    fit = Fit(node_devices=(("fpga", 1), ("nvidia/gpu", 4)))
    template = new_node(node("a", devices=((T4, 1),)), fit=fit).expected
    assert (template.device_count, template.describe_devices()) == (5, "1 fpga, 4 nvidia/gpu")
    assert template.share_taken_by(asking((T4, 1), (T4, 2)).shape) == 0.75


def test_devices_are_learnt_with_unhealthy_ones_and_not_from_a_node_that_shows_none():
    ailing = node("a", devices=((T4, 1),), unhealthy_devices=((T4, 3),))
    guesses = new_node(ailing, node("b"), node("c", devices=((A10, 8),)))
    assert (guesses.expected.devices, guesses.at_best.devices) == (((T4, 4),), ((A10, 8), (T4, 4)))
    assert new_node(node("b"), stored=StoredPool(node_devices=((T4, 4),))).expected.device_count == 4


def test_only_several_nodes_or_the_policy_rule_a_device_out():
    load = asking(("gpu", 1))
    assert not new_node(node("a")).rules_out(load)
    assert new_node(node("a"), node("b")).rules_out(load)
    assert new_node(fit=Fit(node_devices=())).rules_out(load)


def test_a_system_job_takes_its_devices_on_a_new_node():
    template = NodeTemplate(ANY_TRAITS, SIZE, [asking(("gpu", 1), name="watch")], devices=((T4, 4),))
    assert (template.room().takes(asking(("gpu", 1))), template.device_count) == (3, 4)
    assert (
        template.why_misfit(asking(("gpu", 4)))
        == 'each needs 4 of the device "gpu", and a new node has 3 free'
    )


def test_a_misfit_says_if_there_are_enough_devices_but_not_of_one_model():
    template = NodeTemplate(ANY_TRAITS, SIZE, devices=((A10, 1), (T4, 1)))
    assert "too few of one model" in template.why_misfit(asking(("gpu", 2)))


@pytest.mark.parametrize(("healthy", "share"), [(8, 0.25), (2, 1), (1, 1)])
def test_devices_count_in_the_share_that_is_reserved(healthy, share):
    allocation = NodeAllocation("1", "a", "work", "job", Resources(10, 10), devices=((T4, 2),))
    assert share_reserved(node("a", devices=((T4, healthy),)), [allocation]) == share


def test_devices_change_the_digest_only_of_a_shape_that_needs_some():
    stated = Fit(node_devices=((T4, 4),))
    one = asking(("gpu", 1)).shape
    two = asking(("gpu", 2)).shape
    assert shape_digest(asking().shape, stated) == shape_digest(asking().shape, Fit())
    assert len({shape_digest(one, Fit()), shape_digest(two, Fit()), shape_digest(one, stated)}) == 3
