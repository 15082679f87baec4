"""How a gateway finds the leader, and what it shows to it."""

import signal
import ssl

from devcluster.process import free_port
from devcluster.proxy import Reply, Server
from devcluster.tls import Certificates
from tests.support.gateway_rig import StandInLeader, saying, soon


def redirecting_to(leader):
    return lambda request: Reply(307, headers={"Location": leader.url + request.target})


def test_it_finds_each_new_leader_and_serves_on_while_there_is_none(own_rig, stack):
    first = own_rig.leader
    standby = stack.enter_context(Server(redirecting_to(first)))
    rig = own_rig.start(SHERPA_ADDR=f"127.0.0.1:{free_port()}, {standby.url}")
    awake = rig.route(rig.app(saying("")))
    asleep = rig.route(wait=0.1)
    assert len(standby.requests) == 1

    first.closing.set()
    soon(lambda: rig.gateway.metric("processes_linked") == 0, "the loss to be noticed")
    assert rig.get(awake)[0] == 200
    assert b"can't be reached" in rig.get(asleep)[2]
    assert rig.gateway.is_healthy()

    second = stack.enter_context(StandInLeader())
    second.routes = first.routes
    standby.answer = redirecting_to(second)
    report = second.wait_for(lambda report: awake in report.loads, "the requests of the gap to be reported")
    assert report.sequence > first.reports[-1].sequence
    assert "can't reach" in report.nomad_problem
    assert second.requests[0].path == first.requests[0].path


def test_it_follows_the_file_of_addresses_and_is_unhealthy_until_it_has_routes(own_rig, tmp_path):
    file = tmp_path / "servers"
    file.write_text("\n")
    rig = own_rig.start("--addr-file", str(file), SHERPA_ADDR="")
    assert not rig.gateway.is_healthy()
    assert rig.get("shop.test")[1]["Sherpa-Reason"] == "no-routes"

    def reload(text, times):
        file.write_bytes(text.encode("utf-8-sig"))
        rig.gateway.send(signal.SIGHUP)
        soon(lambda: rig.gateway.log.count("read a setting again") == times, "the file to be read")

    rig.leader.closing.set()  # so that it can't go by its memory of the leader
    reload(f"# Servers\r\n127.0.0.1:{free_port()}\r\n{rig.leader.url},\r\n", 1)
    reload("", 2)
    rig.leader.closing.clear()
    rig.gateway.wait_until_healthy()


def test_tokens_go_where_they_are_wanted_and_never_into_the_log(own_rig):
    leader = own_rig.leader

    def demand_nomads_token(request):
        if "X-Nomad-Token" in request.headers:
            return Reply(
                403, f"{request.headers['X-Nomad-Token']} {request.headers['Authorization']}".encode()
            )
        return Reply(401, headers={"WWW-Authenticate": 'X-Nomad-Token realm="Sherpa"'})

    rig = own_rig.start(SHERPA_API_TOKEN="api-secret", NOMAD_TOKEN="nomad-secret")
    rig.gateway.wait_until_healthy()
    assert leader.requests[0].headers["Authorization"] == "Bearer api-secret"
    assert not any("X-Nomad-Token" in request.headers for request in leader.requests)

    leader.answer = demand_nomads_token
    soon(lambda: "answered 403" in rig.gateway.log, "the refusal to be logged")
    assert leader.requests[-1].headers["X-Nomad-Token"] == "nomad-secret"
    assert "-secret" not in rig.gateway.log


def test_no_token_follows_a_redirect_from_https_to_http(own_rig, stack, tmp_path):
    certificates = Certificates(tmp_path / "tls")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificates.server)
    standby = Server(redirecting_to(own_rig.leader))
    standby.listener.socket = context.wrap_socket(standby.listener.socket, server_side=True)
    stack.enter_context(standby)
    address = standby.url.removeprefix("http://")
    rig = own_rig.start("--client-ca-path", certificates.ca, SHERPA_ADDR=address, SHERPA_API_TOKEN="secret")
    rig.gateway.wait_until_healthy()
    assert standby.requests[0].headers["Authorization"] == "Bearer secret"
    assert not any("Authorization" in request.headers for request in rig.leader.requests)
