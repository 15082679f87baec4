"""The same story on a real agent and on the fake that the virtual-time tests use."""

import asyncio
import time

import pytest

from devcluster.jobs import SECOND, group, job
from sherpa_py.model.keys import JobKey
from sherpa_py.nomad.calls import NomadCalls
from sherpa_py.nomad.feeds import NomadFeeds
from sherpa_py.nomad.model import Deployment, JobSeen, NomadError, Placement
from sherpa_py.nomad.settings import nomad_settings
from tests.support.fake_nomad import FakeNomad
from tests.support.versions import version_of


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (value := await condition()):
            await asyncio.sleep(0.1)
    return value


@pytest.mark.parametrize("kind", ["real", "fake"])
async def test_the_fake_behaves_like_a_real_agent(kind, nomad, namespace, deploy):
    spec = job(
        "team/api:v2", group("web:a", 3, Scaling={"Min": 1, "Max": 4}, Update={"MinHealthyTime": 3 * SECOND})
    )
    key = JobKey(namespace, spec["ID"])
    if kind == "real":
        running = deploy(spec)
        settings = nomad_settings(nomad.client_env | {"NOMAD_NAMESPACE": namespace})
        calls, feeds = NomadCalls(settings), NomadFeeds(settings)
    else:
        calls = feeds = FakeNomad(time.time)
        calls.deploy_time = 1
        calls.run(spec, namespace)
    changes = []

    async def listen():
        async for frame in feeds.changes():
            changes.append(frame)

    async def scale(count, index):
        return await calls.scale(key.group("web:a"), count, index, f"to-{count}", "test", {}, lambda: None)

    async def indexes():
        return {p.allocation.index: p.id for p in await calls.allocations() if p.allocation}

    async def deployment_of(version, active):
        latest = await calls.deployment(key)
        return (latest.job_version, latest.active) == (version, active)

    async def heard(*kinds):
        return {type(change) for frame in changes for change in frame} >= set(kinds) and changes

    listening = asyncio.create_task(listen())
    await eventually(heard)
    before = await calls.job(key)
    assert await calls.jobs() == [JobSeen(key, before.modify_index)]
    assert await calls.job(JobKey(namespace, "absent")) is None
    ids = await indexes()
    assert (await eventually(lambda: feeds.stats(ids[0]))).keys() == {"app"}

    with pytest.raises(NomadError) as outside:
        await scale(5, before.modify_index)
    assert outside.value.status == 400
    if version_of(nomad) >= (1, 8, 2) or kind == "fake":
        with pytest.raises(NomadError) as conflict:
            await scale(2, before.modify_index + 1)
        assert conflict.value.conflict

    eval_id = await scale(2, before.modify_index)
    after = await calls.job(key)
    assert (after.version, after.groups["web:a"].count) == (before.version + 1, 2)
    assert after.modify_index > before.modify_index
    (scaling,) = (await calls.scalings(key))["web:a"]
    assert (scaling.count, scaling.event_id, scaling.eval_id) == (2, "to-2", eval_id)
    assert before.submitted_at < scaling.time >= after.submitted_at

    await eventually(lambda: deployment_of(after.version, active=True))
    with pytest.raises(NomadError) as blocked:
        await scale(3, after.modify_index)
    assert blocked.value.deploying
    await eventually(lambda: deployment_of(after.version, active=False))
    assert await indexes() == {0: ids[0], 1: ids[1]}
    assert (await calls.job_versions_of_allocations(key))[ids[0]] == after.version
    await eventually(lambda: heard(JobSeen, Deployment, Placement))

    running.stop(purge=True) if kind == "real" else calls.purge(key)

    async def purge_heard():
        return any(JobSeen(key, None) in frame for frame in changes)

    await eventually(purge_heard)
    listening.cancel()
    if kind == "real":
        calls.close()
        await feeds.close()
