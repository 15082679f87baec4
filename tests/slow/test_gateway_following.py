"""A gateway follows allocations in real Nomad by itself."""

from urllib.parse import urlsplit

import psutil
import pytest

from devcluster.jobs import web_service
from devcluster.nomad import Nomad
from devcluster.proxy import Proxy, Reply
from tests.support.gateway_rig import Rig, saying, soon


@pytest.fixture
def rig(stack, tmp_path):
    return Rig(stack, tmp_path)


def route_to(rig, namespace, job_id, *apps):
    host = rig.leader.add(*apps)
    rig.leader.change(host, namespace=namespace, job=job_id)
    return host


def answering(rig, host):
    """The allocations that get requests."""
    return {rig.get(host)[2].split()[0].decode() for _ in range(6)}


def test_with_no_leader_and_only_read_job_it_follows_scaling_and_restarts(rig, stack, folders):
    nomad = stack.enter_context(Nomad(folders("acl"), acl=True))
    token = nomad.create_token('namespace "default" { capabilities = ["read-job"] }')
    job = nomad.run(web_service("shop", 1, None)).wait_until_settled()
    host = route_to(rig, "default", "shop")
    rig.start(NOMAD_ADDR=nomad.url, NOMAD_TOKEN=token).wait_for_usable(host, 1)
    assert rig.leader.wait_for(lambda report: report.table, "a report").nomad_problem == ""
    rig.leader.closing.set()

    for count in (3, 2, 0):
        job.scale(count)
        rig.wait_for_usable(host, count)
        job.wait_until_settled()  # The gateway finds an allocation before Nomad calls it running.
    held = rig.client().ask(host)
    job.scale(1)
    allocation = held.response()[2].split()[0].decode()
    assert job.wait_until_settled().by_index() == [allocation]

    nomad.call("POST", f"/v1/client/allocation/{allocation}/restart", {})
    soon(lambda: any(each["TaskStates"]["app"]["Restarts"] for each in job.running()), "the restart")
    assert answering(rig, host) == {allocation}
    assert "polling instead" not in rig.gateway.log


def test_it_polls_without_events_and_goes_by_the_leader_without_lists(rig, stack, nomad, namespace, deploy):
    job = deploy(web_service("shop", 1, None))
    proxy = stack.enter_context(Proxy(nomad.url))

    def without_events(request):
        return Reply(500) if request.path == "/v1/event/stream" else proxy.forward(request)

    proxy.answer = without_events
    host = route_to(rig, namespace, "shop", rig.app(saying("leaders ")))
    rig.start(NOMAD_ADDR=proxy.url)
    job.scale(2)
    job.wait_until_settled()
    rig.wait_for_usable(host, 2)
    assert answering(rig, host) == set(job.by_index())

    # With both gone, what Nomad said is the last word.
    rig.leader.closing.set()
    soon(lambda: not rig.gateway.metric("processes_linked"), "the leader to be missed")
    proxy.answer = lambda request: Reply(403, b"Permission denied")
    soon(lambda: not rig.gateway.metric("processes_following_nomad"), "Nomad to be missed")
    assert answering(rig, host) == set(job.by_index())

    rig.leader.closing.clear()
    rig.leader.wait_for(lambda report: "needs read-job" in report.nomad_problem, "the problem to be told")
    soon(lambda: answering(rig, host) == {"leaders"}, "the leader's word to count")

    proxy.answer = proxy.forward
    rig.leader.wait_for(lambda report: not report.nomad_problem, "the problem to end")
    assert answering(rig, host) == set(job.by_index())


def test_an_allocation_that_leaves_the_drain_and_the_backends_gets_no_more_requests(
    rig, nomad, namespace, deploy
):
    """The leader has stopped it, and the gateway may not have heard of that yet."""
    job = deploy(web_service("shop", 2, None))
    stays, goes = job.by_index()
    host = route_to(rig, namespace, "shop")
    rig.start(**nomad.client_env).wait_for_usable(host, 2)
    for draining in ({goes: 1.0}, {}):
        rig.leader.change(host, draining=draining)
        rig.leader.wait_until_obeyed()
        assert answering(rig, host) == {stays}


def test_many_routes_in_many_namespaces_take_few_connections(rig, nomad, namespace, deploy):
    job = deploy(web_service("shop:a/b", 1, None))
    for number in range(100):
        route_to(rig, f"elsewhere{number % 20}", f"job{number}")
    host = route_to(rig, namespace, "shop:a/b")
    rig.start(**nomad.client_env).wait_for_usable(host, 1)
    job.scale(2)
    rig.wait_for_usable(host, 2)
    connections = psutil.Process(rig.gateway.pid).net_connections()
    assert sum(one.raddr[1:] == (urlsplit(nomad.url).port,) for one in connections) == 2
    assert "polling instead" not in rig.gateway.log
