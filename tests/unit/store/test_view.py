"""What the leader reads from a store, and how it writes it."""

import asyncio
import base64
import errno
import json
from contextlib import closing
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sherpa_py.cli.settings import read_settings
from sherpa_py.kinds.group.decide.stored import GroupCheckpoint, StoredGroup
from sherpa_py.kinds.group.live.checkpoint import encode_checkpoint
from sherpa_py.model.limits import Override
from sherpa_py.policy.parse import from_json
from sherpa_py.store import tables
from sherpa_py.store.backend import ClusterMember, StoreError
from sherpa_py.store.checkpoints import read_checkpoint
from sherpa_py.store.consul import ConsulLease
from sherpa_py.store.local import FileStore, MemoryStore, copy_of_file
from sherpa_py.store.places import chosen_place
from sherpa_py.store.schema import CURRENT, Departure, Event, EventDetails, Intent, Layout
from sherpa_py.store.view import StoreView
from sherpa_py.store.witness import Witness
from sherpa_py.support.endpoint import NotYetError, SettingError

DATA = Path(__file__).parents[2] / "data"
MEMBER = ClusterMember("id", "127.0.0.1:8000", "http://127.0.0.1:8000")
WEB = ("default", "shop", "web")


async def opened(values, cluster_name=None, home="default"):
    store = MemoryStore()
    store.values = values
    state = StoreView(store, home, lambda namespace: namespace == home)
    await state.open(await store.read_each(CURRENT), cluster_name)
    await state.read_events()
    return state


def old_store():
    entries = json.loads((DATA / "sherpa-0.4.2-consul-export.json").read_text())
    return {entry["key"].removeprefix("sherpa/"): base64.b64decode(entry["value"]) for entry in entries}


async def test_sherpa_042s_store_opens_whole_and_is_not_rewritten():
    values = old_store()
    state = await opened(values, "prod-main")
    assert (len(state.policies), len(state.events), len(state.latest), state.unreadable) == (3, 2, 2, {})
    zeros = state.policies["default", "reports", "render"].document
    assert (zeros["MinCount"], zeros["MaxCount"], zeros["Cooldown"]) == (2, 4, 180)
    assert values == old_store() | {"ext/format": b"1", "ext/home": b'"default"'}


async def test_format_1_opens_whole():
    """The file is what a release stored. Never change it; add another for a new format."""
    stored = json.loads((DATA / "store-format-1.json").read_text())
    state = await opened({key: json.dumps(value).encode() for key, value in stored.items()})
    odd = ("staging", "team/api:v2", "web:a")
    assert not state.unreadable
    assert state.policies[odd].document["TargetCPUPercentage"] == 70
    assert state.policies[odd].spec.min_count == 0
    assert state.latest[odd] == state.events[*odd, "e1"]
    assert state.latest[odd].Details.Count == 2
    assert state.intents[*WEB, "i1"] == Intent(1800000000.5, 2, 3, 41, 7, "API", {"reason": "sale"})
    kept = StoredGroup(3, 1799990000, 5, 1799990000, 1, 1799999000, 2, {"a1": 1799999900})
    assert read_checkpoint(state, WEB, GroupCheckpoint) == GroupCheckpoint(
        {"Enabled": True}, kept, ("http", "/drain")
    )
    assert read_checkpoint(state, ("default", "old", "web"), Departure).gone_since == 1799000000
    assert state.pauses == {("", "", ""): Override(1800000000), (*WEB[:2], ""): Override(1, 2, "why")}
    assert state.pins[WEB] == Override(1800000000, None, "launch", 4, 8)


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [({"ext/format": b"2"}, None, "run a later release"), (old_store(), "staging", '"prod-main"')],
)
async def test_a_store_that_is_not_ours_is_refused(values, name, message):
    with pytest.raises(SettingError, match=message):
        await opened(dict(values), name)


async def test_an_unreadable_value_is_reported_left_in_place_and_blocks_nothing_else():
    broken = {"state/latest-events/shop:web": b"{", "state/events/x/y": b"{}", "policies/shop/web": b"\xff"}
    values = old_store() | broken
    state = await opened(values)
    assert state.unreadable.keys() == broken.keys() - {"policies/shop/web"}
    assert "can't be read" in state.policies[WEB].problem
    assert state.policies["default", "shop", "worker"].spec
    assert broken.items() <= values.items()


async def test_a_policy_that_042_stored_under_a_slashed_job_can_be_replaced_and_deleted():
    values = {"policies/team/api/web": b'{"Enabled": true}'}
    name = ("default", "team/api", "web")
    state = await opened(values)
    await state.write(state.policies.put(name, from_json({"MaxCount": 7})))
    assert (await opened(values)).policies[name].spec.max_count == 7
    await state.write(state.policies.drop(name))
    assert not (await opened(values)).policies


async def test_policies_stay_in_their_namespace_when_the_servers_first_one_changes():
    values = old_store()
    assert not (await opened(values, home="prod")).notices
    state = await opened(values, home="staging")
    assert {name[0] for name in (*state.policies, *state.latest, *state.events)} == {"prod"}
    assert '3 groups of the namespace "prod", which is not watched' in state.notices[0]
    await state.write(state.policies.put(("staging", "shop", "web"), from_json({"MaxCount": 7})))
    assert values["policies/shop/web"] == old_store()["policies/shop/web"]


async def test_bulky_notes_are_left_out_so_that_intents_events_and_state_fit_any_store():
    long = "é" * 60_000
    values = {}
    meta = {"reason": "high", f"{long}-value": "1.00", "instances": "i-1 i-2"}
    event = Event("e", "v", "API", 1, "Completed", EventDetails(1, "out"), meta, 2, 3)
    kept = StoredGroup(count=3, waiting={"a1": 5}, blind_at_zero=(long,))
    state = await opened(values)
    await state.write(
        state.intents.put((*WEB, "i"), Intent(1, 2, 3, 4, 5, "API", meta)),
        state.latest.put(WEB, event),
        state.checkpoints.put(
            WEB, encode_checkpoint(GroupCheckpoint({"MinCount": 2, "TargetQuery": long}, kept))
        ),
    )
    assert max(map(len, values.values())) < 1000
    again = await opened(values)
    assert again.latest[WEB].Meta == again.intents[*WEB, "i"].meta
    assert again.latest[WEB].Meta.keys() == {"reason", "instances", "sherpa_left_out"}
    assert again.latest[WEB].To == 3
    assert read_checkpoint(again, WEB, GroupCheckpoint) == GroupCheckpoint(
        {"MinCount": 2}, StoredGroup(count=3, waiting={"a1": 5})
    )


NAME = st.text(st.sampled_from("a:/%*2F .é?#"), min_size=1, max_size=5)


@given(
    st.sampled_from(["policies", "latest-events", "events", "pins"]), st.just("default") | NAME, NAME, NAME
)
def test_every_name_survives_its_key_and_042_sees_only_keys_that_it_can_read(table, namespace, job, group):
    layout = Layout("default")
    name = (namespace, job, group, "id")[: 4 if table == "events" else 3]
    key = layout.key(table, name)
    assert layout.parse(key) == (table, name)
    assert key.startswith("ext/") or (namespace == "default" and key.count("/") == 2 + (table == "events"))


async def test_a_write_that_failed_but_landed_is_put_right():
    store = MemoryStore()
    state = StoreView(store, "default")
    write = store.write

    async def land_and_fail(changes):
        await write(changes)
        raise StoreError("no answer in time")

    store.write = land_and_fail
    with pytest.raises(StoreError):
        await state.write(state.pins.put(WEB, Override(0, min=3)))
    store.write = write
    assert store.values and not state.pins
    await state.repair()
    assert not store.values


async def fail_once(state, edit, error):
    store = state._store
    write = store.write

    async def land_and_fail(changes):
        await write(changes)
        raise error

    store.write = land_and_fail
    with pytest.raises(StoreError):
        await state.write(edit)
    store.write = write


@pytest.mark.looptime
@pytest.mark.parametrize("error", [StoreError("no answer in time"), KeyError("a fault of ours")])
async def test_a_failed_write_over_an_invalid_or_unreadable_value_puts_back_its_very_bytes(error):
    broken = {"policies/shop/web": b'{"MinCount": "x"}', "ext/pins/default/shop/web": b"{"}
    state = await opened(values := dict(broken))
    async with asyncio.timeout(60):
        await fail_once(state, state.policies.put(WEB, from_json({"MaxCount": 7})), error)
        await fail_once(state, state.pins.put(WEB, Override(0, min=3)), error)
        assert state.failure
        await state.repair()
        await state.write(state.pauses.put(WEB, Override(0)))
    assert broken.items() <= values.items()
    assert "ext/pauses/default/shop/web" in values
    assert (list(state.unreadable), state.failure) == (["ext/pins/default/shop/web"], None)


@pytest.mark.looptime
async def test_the_end_of_a_term_answers_the_write_in_flight_and_refuses_later_ones():
    state = await opened({})
    state._store.write = lambda changes: asyncio.Event().wait()
    asyncio.get_running_loop().call_later(1, state.close)
    for _ in range(2):
        with pytest.raises(StoreError, match="not the leader"):
            await asyncio.wait_for(state.write(state.pauses.put(WEB, Override(0))), 60)


async def test_no_error_of_a_decoder_keeps_the_store_from_opening(monkeypatch):
    def decode(raw):
        raise ImportError("anything")

    monkeypatch.setattr(tables, "json_document", decode)
    monkeypatch.setattr(tables, "_of", lambda shape: decode)
    monkeypatch.setattr(tables, "read_event", decode)
    state = await opened(old_store())
    assert (len(state.unreadable), len(state.policies)) == (4, 3)
    assert "can't be read" in state.policies[WEB].problem


@pytest.mark.parametrize("raw", [b"9" * 5000, b'{"ID": "\xff"}', b'{"x":' + b"[" * 10**5], ids=len)
async def test_a_garbled_identity_does_not_keep_the_store_from_opening(raw):
    state = await opened(old_store() | {"cluster/info": raw, "ext/format": raw}, "prod-main")
    assert len(state.policies) == 3


async def test_a_write_does_not_wait_behind_the_deletion_of_many_events():
    event = next(value for key, value in old_store().items() if key.startswith("state/events/"))
    state = await opened({f"state/events/{n}/shop:web": event for n in range(1000)})
    deleting = asyncio.create_task(state.write(*map(state.events.drop, state.events)))
    await asyncio.sleep(0)
    await state.write(state.pauses.put(WEB, Override(0)))
    assert len(state.events) > 900
    await deleting
    assert not state.events


def many_sizes(count):
    return {f"ext/sizes/default/job{n}/web": b'{"Samples": %d}' % n for n in range(count)}


async def test_sizes_are_read_only_on_request_and_are_kept_once():
    state = await opened(many_sizes(200) | {"ext/sizes/default/odd/web": b"[]"})
    assert (state.sizes, state.has_all_sizes.is_set(), state.notices) == ({}, False, [])
    await state.read_sizes()
    await state.write(state.sizes.put(WEB, b"{}"))
    assert (len(state.sizes), state.has_all_sizes.is_set()) == (201, True)
    assert state.sizes["default", "job7", "web"] == b'{"Samples": 7}'
    assert list(state.unreadable) == ["ext/sizes/default/odd/web"]
    assert not any("sizes" in key for key in state.values)


async def test_a_page_that_was_read_before_a_write_does_not_undo_it():
    state = await opened(many_sizes(200))
    changed = ("default", "job198", "web")
    deleted = ("default", "job199", "web")
    arrives = asyncio.Event()

    async def slow_pages(prefixes):
        await arrives.wait()
        yield many_sizes(200)

    state._store.pages = slow_pages
    reading = asyncio.create_task(state.read_sizes())
    await state.write(state.sizes.put(changed, b"{}"), state.sizes.drop(deleted))
    arrives.set()
    await reading
    assert (state.sizes[changed], deleted in state.sizes, len(state.sizes)) == (b"{}", False, 199)


@pytest.mark.looptime
async def test_a_failure_to_read_sizes_is_shown_until_another_try_succeeds():
    state = await opened(many_sizes(3))
    pages = state._store.pages
    state._store.pages = Mock(side_effect=StoreError("no answer in time"))
    reading = asyncio.create_task(state.read_sizes())
    await asyncio.sleep(10)
    assert "no answer in time" in state.notices[0]
    state._store.pages = pages
    await reading
    assert (len(state.sizes), state.notices) == (3, [])


@pytest.mark.parametrize("read_first", [True, False])
async def test_a_failed_write_of_a_size_never_costs_the_stored_one(read_first):
    state = await opened(values := many_sizes(1))
    name = ("default", "job0", "web")
    if read_first:
        await state.read_sizes()
    await fail_once(state, state.sizes.put(name, b"{}"), StoreError("no answer in time"))
    await state.repair()
    await state.read_sizes()
    assert values["ext/sizes/default/job0/web"] == state.sizes[name]


@pytest.mark.parametrize("value", [None, b"{}"])
async def test_a_write_does_not_wait_behind_the_writes_of_many_sizes(value):
    state = await opened(many_sizes(1000))
    await state.read_sizes()
    writing = asyncio.create_task(state.write(*(state.sizes.put(name, value) for name in state.sizes)))
    await asyncio.sleep(0)
    await state.write(state.pauses.put(WEB, Override(0)))
    assert sum(b"Samples" in raw for raw in state.sizes.values()) > 900
    await writing
    assert set(state.sizes.values()) == {value} - {None}


async def test_an_emptied_store_gets_its_sizes_back_apart_from_those_written_since():
    before = await opened(many_sizes(100))
    await before.read_sizes()
    store = MemoryStore()
    state = StoreView(store, "default")
    await state.open({}, None, put_back=before)
    await state.write(state.sizes.put(("default", "job0", "web"), b"{}"))
    await state.read_sizes()
    expected = many_sizes(100) | {"ext/sizes/default/job0/web": b"{}"}
    assert expected.items() <= store.values.items()
    assert len(state.sizes) == 100


@pytest.mark.looptime
async def test_a_fault_in_the_watch_on_the_lock_ends_the_lease_and_is_raised():
    api = AsyncMock()
    api.watch.side_effect = [(None, 1), KeyError("a fault of ours")]
    api.transact.return_value = {"cluster/leader/id": 1}
    lease = ConsulLease(api, "", MEMBER, AsyncMock())
    await lease.elect()
    with pytest.raises(KeyError):
        await asyncio.wait_for(lease.hold(), 60)
    assert not lease.leads()


async def test_a_former_leader_that_has_seen_another_lead_has_nothing_to_put_back():
    witness = Witness()
    state = await opened(old_store())
    assert not witness.emptied({})
    assert witness.leads(old_store(), state) is None
    assert witness.emptied({}) and witness.last_led is state
    assert witness.follows(old_store()) is None
    assert witness.emptied({}) and witness.last_led is None


async def test_a_large_write_never_splits_one_targets_edits():
    state = await opened({})
    calls = []
    state._store.write = AsyncMock(side_effect=calls.append)
    names = [("default", f"job{n}", "web") for n in range(100)]
    await state.write(
        *(table.put(name, Override(0)) for table in (state.pauses, state.pins) for name in names)
    )
    assert sum(map(len, calls)) == 200
    for keys in calls:
        assert len(keys) <= 60
        assert all(key.replace("pauses", "pins") in keys for key in keys)


async def test_the_file_keeps_values_and_takes_one_server_at_a_time(tmp_path):
    path = tmp_path / "new folder" / "state.db"
    with closing(FileStore(path)) as first:
        await first.write({"a/1": b"x", "a/2": b"y", "b": b"z"})
        await first.write({"a/2": None})
        assert await copy_of_file(path) == {"a/1": b"x", "b": b"z"}
        with pytest.raises(SettingError, match="another Sherpa server"):
            FileStore(path)
    with closing(FileStore(path)) as second:
        assert await second.read("a/") == {"a/1": b"x"}
        await second.write({"a/\U0010ffff": b"", "a0": b""})
        assert [key async for page in second.pages(["a/"]) for key in page] == ["a/1", "a/\U0010ffff"]
        assert await second.read_each(["a/1", "b"]) == {"a/1": b"x", "b": b"z"}


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes\n" * 100)
    for wrong in (path, path / "state.db"):
        with pytest.raises(SettingError, match="--storage-path") as refusal:
            FileStore(wrong)
        assert not isinstance(refusal.value, NotYetError)
    assert path.read_text() == "my notes\n" * 100


def test_a_read_only_disk_is_worth_another_start(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "mkdir", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    with pytest.raises(NotYetError, match="Read-only"):
        FileStore(tmp_path / "state.db")


def test_the_file_is_in_systemds_first_state_directory():
    settings = read_settings({}, {"STATE_DIRECTORY": "/var/lib/a:/var/lib/b"})
    assert chosen_place(settings).path == Path("/var/lib/a/sherpa.db")
