"""Tokens and certificates that change, on each of the three transports."""

import asyncio
import shutil
import ssl
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from devcluster.tls import Certificates
from sherpa_py.cli.settings import read_settings
from sherpa_py.nomad.settings import nomad_settings
from sherpa_py.server import reload
from sherpa_py.signals.prometheus import from_options
from sherpa_py.store.consul_api import consul_endpoint
from sherpa_py.support.connections import KeptConnections
from sherpa_py.support.endpoint import Setting, SettingError, server_tls
from sherpa_py.support.renewal import in_use
from sherpa_py.support.sessions import async_session, blocking_session


@pytest.fixture
def look(monkeypatch, tmp_path):
    """One look at this test's files. Returns the warnings."""
    monkeypatch.setattr(reload, "SETTLES_IN", 0)

    def once(told=False):
        with capture_logs() as logs:
            reload.look_again([v for v in in_use if any(str(tmp_path) in p for p in v.paths)], told)
        return [line["error"] for line in logs if line["log_level"] == "warning"]

    return once


@pytest.fixture
async def echo():
    """Starts a server that answers with the credentials that it got."""

    async def answer(request):
        return web.Response(
            text=f"{request.headers.get('X-Nomad-Token')} {request.headers.get('Authorization')}"
        )

    await (runner := web.ServerRunner(web.Server(answer))).setup()

    async def start(socket=None, tls=None):
        site = (
            web.UnixSite(runner, socket) if socket else web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls)
        )
        await site.start()
        return (
            f"unix://{socket}"
            if socket
            else f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[-1][1]}"
        )

    yield start
    await runner.cleanup()


class Transports:
    def __init__(self, endpoint):
        self.url = endpoint.url
        self.pool = KeptConnections(endpoint)
        self.blocking = blocking_session(endpoint, 1)
        self.session = async_session(endpoint, 1)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        self.pool.close()
        self.blocking.close()
        await self.session.close()

    async def answers(self):
        async def pooled():
            return (await self.pool.get("/"))[1].decode()

        async def streamed():
            return await (await self.session.get(self.url)).text()

        blocking = asyncio.to_thread(lambda: self.blocking.get(self.url, timeout=60).text)
        found = await asyncio.gather(pooled(), streamed(), blocking, return_exceptions=True)
        return {"failed" if isinstance(answer, Exception) else answer for answer in found}


async def test_a_socket_takes_every_transport_and_open_connections_get_the_new_token(
    echo, look, tmp_path, folders
):
    (file := tmp_path / "token").write_text("first\n")
    env = {"NOMAD_TOKEN_FILE": str(file), "NOMAD_HTTP_AUTH": "me:pass"}
    endpoint = nomad_settings({"NOMAD_ADDR": await echo(socket=folders("api")), **env}).endpoint
    async with Transports(endpoint) as transports:
        assert await transports.answers() == {"first Basic bWU6cGFzcw=="}
        file.write_text("first-and-more", encoding="utf-8-sig")
        assert look() == []
        assert await transports.answers() == {"first-and-more Basic bWU6cGFzcw=="}
    assert endpoint.scrub("first, first-and-more") == "<hidden>, <hidden>"


async def test_both_ends_follow_their_certificates_and_forget_the_old_ca(echo, look, tmp_path):
    old, new = (Certificates(tmp_path / name, ("server.global.nomad",)) for name in ("old", "new"))
    shutil.copy(old.ca, ca := tmp_path / "ca.pem")
    listener = server_tls(*(Setting(path, path) for path in old.server))
    env = {"NOMAD_ADDR": await echo(tls=listener), "NOMAD_TLS_SERVER_NAME": "server.global.nomad"}
    endpoint = nomad_settings({**env, "NOMAD_CACERT": str(ca)}).endpoint

    async def answers():
        async with Transports(endpoint) as transports:
            return await transports.answers()

    shutil.copy(new.server[0], old.server[0])
    assert ["not a PEM certificate and its unencrypted key" in error for error in look()] == [True]
    assert await answers() == {"None None"}
    shutil.copy(new.ca, ca)
    look()
    assert await answers() == {"failed"}
    shutil.copy(new.server[1], old.server[1])
    assert look() == []
    assert await answers() == {"None None"}


async def test_a_renewed_client_certificate_is_shown(echo, look, tmp_path):
    ours = Certificates(tmp_path / "ours")
    theirs = Certificates(tmp_path / "theirs")
    strict = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=theirs.ca)
    strict.load_cert_chain(*theirs.server)
    strict.verify_mode = ssl.CERT_REQUIRED
    env = {"NOMAD_CLIENT_CERT": ours.client[0], "NOMAD_CLIENT_KEY": ours.client[1], "NOMAD_CACERT": theirs.ca}
    async with Transports(
        nomad_settings({"NOMAD_ADDR": await echo(tls=strict), **env}).endpoint
    ) as transports:
        assert await transports.answers() == {"failed"}
        for source, target in zip(theirs.client, ours.client, strict=True):
            Path(source).replace(target)
        look()
        assert await transports.answers() == {"None None"}


@pytest.mark.parametrize(
    "spoil", [Path.unlink, lambda file: file.write_text(""), lambda file: file.write_text("no token")]
)
def test_a_spoilt_file_keeps_the_old_token_with_one_warning(look, tmp_path, spoil):
    (file := tmp_path / "token").write_text("old")
    endpoint = consul_endpoint({"CONSUL_HTTP_TOKEN_FILE": str(file)})
    spoil(file)
    assert [len(look()), len(look()), len(look(told=True))] == [1, 0, 1]
    assert endpoint.headers_now() == {"X-Consul-Token": "old"}
    file.write_text("new")
    assert (look(), endpoint.headers_now()) == ([], {"X-Consul-Token": "new"})


def test_a_token_that_is_still_being_written_waits_for_the_next_look(look, tmp_path, monkeypatch):
    (file := tmp_path / "token").write_text("old")
    flags = {
        "metric_provider_prometheus_addr": "prometheus.invalid",
        "metric_provider_prometheus_token_file": str(file),
    }
    endpoint = from_options(read_settings(flags, {}).prometheus).endpoint
    with closing(file.open("w", buffering=1)) as writer, monkeypatch.context() as patched:
        patched.setattr(reload.time, "sleep", lambda _: (writer.write("ha"), writer.flush()))
        look()
        assert endpoint.headers_now() == {"Authorization": "Bearer old"}
        writer.write("lves")
    look()
    assert endpoint.headers_now() == {"Authorization": "Bearer halves"}


@pytest.mark.parametrize(
    ("typed", "home", "listed"),
    [
        (" shop, search ,shop,", "shop", ("shop", "search")),
        ("shop search", "shop", ("shop", "search")),
        ("*", "default", ("*",)),
        ("shop,*", "shop", ("*",)),
    ],
)
def test_the_first_namespace_is_home(typed, home, listed):
    settings = nomad_settings({"NOMAD_NAMESPACE": typed})
    assert (settings.home, settings.listed, settings.watches("other")) == (home, listed, "*" in typed)


@pytest.mark.parametrize(
    ("name", "typed", "says"),
    [
        ("NOMAD_NAMESPACE", '["shop"]', "no quotes"),
        ("NOMAD_NAMESPACE", ",", "commas between them"),
        ("NOMAD_NAMESPACE", "shop-*", "or \\* for all"),
        ("NOMAD_ADDR", "unix://${NOMAD_SECRETS_DIR}/api.sock", "whole path"),
        ("NOMAD_ADDR", "unix:/secrets/api.sock", "whole path"),
        ("NOMAD_ADDR", "unix:///" + "a" * 107, "107 bytes at most"),
    ],
)
def test_a_wrong_variable_is_named(name, typed, says):
    with pytest.raises(SettingError, match=f"{name} is .*{says}"):
        nomad_settings({name: typed})
