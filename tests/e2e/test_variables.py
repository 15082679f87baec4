"""The store and the lease in a real Nomad's variables."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import pytest

from devcluster.jobs import NO_DEPLOYMENTS, group, job, policy
from devcluster.process import wait_until
from devcluster.proxy import Proxy
from sherpa_py.model.limits import Override
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store import variables
from sherpa_py.store.backend import ClusterMember, NotLeaderError, StoreError
from sherpa_py.store.places import DryRunStore, InNomad, copy_of
from sherpa_py.store.schema import CURRENT
from sherpa_py.store.view import StoreView

PIN = "ext/pins/default/shop/web"


@pytest.fixture
def place(nomad, namespace):
    return InNomad(nomad_settings(nomad.client_env), namespace, "sherpa/")


@pytest.fixture
async def stores(place):
    """Opens stores whose lease holds for as long as the test says."""
    async with AsyncExitStack() as stack:

        async def opened(leads=lambda: True):
            store = variables.VariableStore(place.api(stack, 4), "default", leads)
            await store.read_each(CURRENT)
            return store

        yield opened


async def test_any_name_and_any_bytes_are_kept_and_a_target_has_one_variable(stores, place, nomad, namespace):
    state = StoreView(await stores(), "default")
    await state.open({}, None)
    names = [("default", job, "a b:%.") for job in ("..", "支付/é?#", "x" * 2000)]
    await state.write(*(t.put(name, Override(1)) for name in names for t in (state.pins, state.pauses)))
    await state._store.write({"policies/shop/web": b"\xff\x00", "policies/shop/empty": b""})

    values = await copy_of(place)
    again = StoreView(await stores(), "default")
    await again.open(values, None)
    assert again.pins.keys() == again.pauses.keys() == set(names)
    assert (values["policies/shop/web"], values["policies/shop/empty"]) == (b"\xff\x00", b"")
    assert len(nomad.get("/v1/vars", namespace=namespace)) == len(names) + 2 + 1


async def test_a_value_too_large_is_refused_with_its_size_and_harms_no_other_write(stores, place):
    state = StoreView(await stores(), "default")
    large, small = await asyncio.gather(
        state.write(state.pins.put(("default", "big", "web"), Override(1, reason="é" * 35_000))),
        state.write(state.pins.put(("default", "shop", "web"), Override(1))),
        return_exceptions=True,
    )
    assert isinstance(large, StoreError) and "has 70" in str(large) and "at most 65536" in str(large)
    assert (small, list(await copy_of(place))) == (None, [PIN])


async def test_sizes_are_outside_what_a_takeover_reads_and_each_write_is_one_call(
    stores, nomad, namespace, monkeypatch
):
    monkeypatch.setattr(variables, "REVIEW_EVERY", 0)
    names = [("default", job, "web") for job in ("shop", "a/b é")]
    first = StoreView(await stores(), "default")
    await first.open({}, None)
    await first.write(*(first.sizes.put(name, b'{"A": 1}') for name in names))

    with Proxy(nomad.url) as proxy:
        watched = InNomad(nomad_settings({"NOMAD_ADDR": proxy.url}), namespace, "sherpa/")
        async with AsyncExitStack() as stack:
            store = variables.VariableStore(watched.api(stack, 4), "default", lambda: True)
            state = StoreView(store, "default")
            await state.open(await store.read_each(CURRENT), None)
            await state.read_events()
            await state.repair()
            assert not any("sizes" in request.target for request in proxy.requests)

            await state.read_sizes()
            assert state.sizes == first.sizes
            proxy.requests.clear()
            for value in (b'{"A": 2}', b'{"A": 3}', None, b'{"A": 4}'):
                await state.write(state.sizes.put(names[0], value))
            assert [request.method for request in proxy.requests] == ["PUT", "PUT", "DELETE", "PUT"]

        dry_run = StoreView(DryRunStore(watched), "default")
        await dry_run.read_sizes()
        assert dry_run.sizes == state.sizes


OF_ONE_GROUP = ("policies/shop/web", "state/latest-events/shop:web", "ext/groups/default/shop/web", PIN)


async def test_no_value_takes_the_room_of_another(stores, place, nomad, namespace):
    expected = {}
    for size in (65_400, 30_000, 10, 65_400, None):
        for key in OF_ONE_GROUP:
            expected[key] = size and (key * size)[:size].encode()
            await (await stores()).write({key: expected[key]})
            assert await copy_of(place) == {key: value for key, value in expected.items() if value}
    assert nomad.get("/v1/vars", namespace=namespace) == []


@pytest.mark.parametrize("new_leader", [False, True])
async def test_a_value_that_was_cut_off_while_moving_never_goes_back_in_time(stores, place, new_leader):
    moving, other = OF_ONE_GROUP[:2]
    # The lease holds for the first write, and for one variable of the second.
    lease = iter([True, True, False])
    store = await stores(lambda: next(lease, True))
    await store.write({moving: b"old", other: b"x" * 30_000})
    with pytest.raises(NotLeaderError):
        await store.write({moving: b"n" * 40_000})
    assert (await copy_of(place))[moving] == b"n" * 40_000

    store = await stores() if new_leader else store
    await store.write({PIN: b"1"})
    assert (await copy_of(place))[moving] == b"n" * 40_000
    await store.write({moving: None})
    assert (await copy_of(place)).keys() == {other, PIN}


def test_a_request_with_much_meta_is_refused_and_the_group_scales_on(deploy, serve):
    deploy(job("shop", group("web", 1, policy(min_count=1, warmup=0), Update=NO_DEPLOYMENTS)))
    sherpa = serve("--storage-nomad-enabled")
    sherpa.wait_for_reason("shop", "steady")
    refused = sherpa.request("POST", "/v1/scale/out/shop/web", json={"Meta": {"note": "x" * 65_050}})
    assert (refused.status_code, "the limit is 4,096" in refused.text) == (413, True)
    scaled = sherpa.call("POST", "/v1/scale/out/shop/web", {"Meta": {"note": "x" * 4000}})
    assert sherpa.get(f"/v1/scale/status/{scaled['ID']}")["shop:web"]["Meta"]["note"] == "x" * 4000


async def test_a_record_that_an_earlier_release_filled_recovers(deploy, serve, place, namespace):
    shop = deploy(job("shop", group("web", 1, policy(min_count=2, cooldown=0), Update=NO_DEPLOYMENTS)))
    key = f"ext/intents/{namespace}/shop/web/i1"
    intent = {"Time": time.time() - 60, "Previous": 2, "Count": 1, "Source": "API"}
    intent |= {"JobModifyIndex": 1, "JobVersion": 0}
    room = variables.LARGEST_VARIABLE - len(key) - len(json.dumps(intent | {"Meta": {"note": ""}}))
    async with AsyncExitStack() as stack:
        store = variables.VariableStore(place.api(stack), namespace, lambda: True)
        await store.write({key: json.dumps(intent | {"Meta": {"note": "x" * room}}).encode()})

    sherpa = serve("--storage-nomad-enabled")
    shop.wait_for_count(2, timeout=30)
    for command in (("pin", "shop", "--group-name", "web", "--min", "2"), ("pause", "shop")):
        done = sherpa.cli(*command)
        assert done.returncode == 0, done.stderr
    wait_until(lambda: "i1" in sherpa.get("/v1/scale/status"), "the old intent's event", 20)
    assert key not in await copy_of(place)


async def test_a_very_large_meta_policy_leaves_room_for_its_groups_state(deploy, serve, place, namespace):
    check = {"Query": "q", "ComparisonOperator": "less-than", "ComparisonValue": 1, "Action": "scale-in"}
    checks = json.dumps({f"{n}{'x' * 200}": check for n in range(190)})
    meta = policy(min_count=2, external_checks=checks, target_query_source="s" * 10_000)
    shop = deploy(job("shop", group("web", 1, meta, Update=NO_DEPLOYMENTS)))
    sherpa = serve("--storage-nomad-enabled")
    shop.wait_for_count(2, timeout=30)
    sherpa.wait_for_evaluations("shop", 2)
    record = (await copy_of(place))[f"ext/groups/{namespace}/shop/web"]
    assert json.loads(record)["Policy"]["MinCount"] == 2


async def test_a_deposed_leader_cannot_overwrite_the_next_ones_write(stores, place):
    # Its lease holds when it sends the write, and has lapsed by the time that the write is refused.
    old, new = await stores(iter([True, False]).__next__), await stores()
    await new.write({PIN: b"new"})
    with pytest.raises(NotLeaderError):
        await old.write({PIN: b"old"})
    assert await copy_of(place) == {PIN: b"new"}


async def test_a_late_write_that_nothing_refused_is_undone(stores, place, monkeypatch):
    monkeypatch.setattr(variables, "REVIEW_EVERY", 0)
    old = await stores()
    await old.write({PIN: b"1"})
    new = await stores()
    await old.write({PIN: b"2", "ext/pauses/*/*/*": b"3"})
    await new.review()
    assert await copy_of(place) == {PIN: b"1"}


async def test_a_lease_passes_on_when_given_up_and_otherwise_only_after_it_has_run_out(place):
    async with AsyncExitStack() as stack:
        first, second = (place.open(ClusterMember(name, "", "http://a"), stack)[0] for name in "ab")
        await first.elect()
        await second.elect()
        assert (first.leads(), second.leads()) == (False, True)
        await second.resign()
        first._patience_left = None  # a wait would call it
        await first.elect()
        assert (first.leader.ID, second.leads()) == ("a", False)
