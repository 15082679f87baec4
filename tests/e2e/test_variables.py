"""The store and the lease in a real Nomad's variables."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from sherpa_py.decide.limits import Override
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.store import variables
from sherpa_py.store.backend import Member, NotLeaderError, StoreError
from sherpa_py.store.places import InNomad, copy_of
from sherpa_py.store.records import CURRENT
from sherpa_py.store.state import State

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
    state = State(await stores(), "default")
    await state.open({}, None)
    names = [("default", job, "a b:%.") for job in ("..", "支付/é?#", "x" * 2000)]
    await state.write(*(t.put(name, Override(1)) for name in names for t in (state.pins, state.pauses)))
    await state._store.write({"policies/shop/web": b"\xff\x00", "policies/shop/empty": b""})

    values = await copy_of(place)
    again = State(await stores(), "default")
    await again.open(values, None)
    assert again.pins.keys() == again.pauses.keys() == set(names)
    assert (values["policies/shop/web"], values["policies/shop/empty"]) == (b"\xff\x00", b"")
    assert len(nomad.get("/v1/vars", namespace=namespace)) == len(names) + 2 + 1


async def test_a_value_too_large_is_refused_with_its_size_and_harms_no_other_write(stores, place):
    state = State(await stores(), "default")
    large, small = await asyncio.gather(
        state.write(state.pins.put(("default", "big", "web"), Override(1, reason="é" * 35_000))),
        state.write(state.pins.put(("default", "shop", "web"), Override(1))),
        return_exceptions=True,
    )
    assert isinstance(large, StoreError) and "has 700" in str(large) and "at most 65536" in str(large)
    assert (small, list(await copy_of(place))) == (None, [PIN])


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
        first, second = (place.open(Member(name, "", "http://a"), stack)[0] for name in "ab")
        await first.elect()
        await second.elect()
        assert (first.leads(), second.leads()) == (False, True)
        await second.resign()
        first._patience_left = None  # a wait would call it
        await first.elect()
        assert (first.leader.ID, second.leads()) == ("a", False)
