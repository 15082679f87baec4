"""Calls to a Sherpa server, with the standard library alone so that commands start quickly."""

import http.client
import json
import os
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

import click

from sherpa_py.cli.base import Failure, GroupOption
from sherpa_py.support import endpoint
from sherpa_py.support.endpoint import Setting

CONNECT_TIMEOUT = 5
REPLY_TIMEOUT = 60
MOST_REDIRECTS = 5
NOMAD_TOKEN_HEADER = "X-Nomad-Token"

namespace_option = click.option("--namespace", help="The job's namespace; by default, the server's own.")
group_option = click.option("--group", "group_name", cls=GroupOption, help="One task group of the job.")


class ServerRefusedError(Failure):
    """The server answered with an error."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"the server answered {status}: {text}")
        self.status = status


class _ServerReply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def asks_for_a_nomad_token(self) -> bool:
        return self.status == 401 and self.headers.get("WWW-Authenticate", "").startswith(NOMAD_TOKEN_HEADER)

    @property
    def redirects_to(self) -> str | None:
        return self.headers.get("Location") if self.status in (307, 308) else None


def route(*parts: str | None) -> str:
    """Builds a path under `/v1/`, leaving out the parts that are None."""
    if "" in parts:
        raise click.UsageError("a job ID, group name or event ID can't be empty")
    return "/v1/" + "/".join(quote(part, safe="", errors="surrogateescape") for part in parts if part)


def call(method: str, path: str, body: object = None, **query: object) -> Any:
    """Calls the server that the global options name, and returns the JSON of its reply."""
    scheme = "https" if global_option("client-ca-path").value else "http"
    server, credentials = endpoint.address(global_option("addr"), "http://127.0.0.1:8000", scheme)
    headers = _api_token_header() or endpoint.Endpoint(server, credentials).headers_now()
    given = {name: value for name, value in query.items() if value is not None}
    url = server + path
    if given:
        url += "?" + urlencode(given, errors="surrogateescape")
    reply = _send_to_the_leader(method, url, headers, body)
    if not reply:
        raise Failure(f"{server} redirects in a loop; check each server's --cluster-advertise-addr")
    try:
        return json.loads(reply.text) if reply.text else None
    except ValueError:
        raise Failure(f"the reply from {server} is not a Sherpa server's") from None


def global_option(name: str) -> Setting:
    from_flag = click.get_current_context().meta.get(name)
    return endpoint.flag_named(name, from_flag or os.environ.get(endpoint.variable_of(name)))


def _api_token_header() -> dict[str, str]:
    token = endpoint.secret(
        endpoint.variable(os.environ, "SHERPA_API_TOKEN"),
        endpoint.variable(os.environ, "SHERPA_API_TOKEN_FILE"),
    )
    return {"Authorization": f"Bearer {token.value}"} if token else {}


def _nomad_token_header() -> dict[str, str]:
    token = endpoint.variable(os.environ, "NOMAD_TOKEN").value
    if not token:
        return {}
    # The library's own refusal would repeat the token.
    if not (token.isascii() and token.isprintable()):
        raise Failure("NOMAD_TOKEN holds a character that no token has; copy it again")
    return {NOMAD_TOKEN_HEADER: token}


def _send_to_the_leader(method: str, url: str, headers: dict[str, str], body: object) -> _ServerReply | None:
    """Follows standbys' redirects, and returns None if they don't end. Raises RefusedError."""
    left_https = False  # from then on, no token is sent
    for _ in range(MOST_REDIRECTS):
        reply = _send(method, url, {}, body) if left_https else _send_with_tokens(method, url, headers, body)
        if not reply.redirects_to:
            _check_status(reply, token_withheld=left_https)
            return reply
        next_url = urljoin(url, reply.redirects_to)
        if url.startswith("https") and not next_url.startswith("https"):
            left_https = True
        url = next_url
    return None


def _check_status(reply: _ServerReply, token_withheld: bool) -> None:
    if reply.status < 300:
        return
    text = reply.text.strip()[:4000]
    if reply.status == 401 and token_withheld:
        text += " (the token was not sent, because the leader's address is not https)"
    raise ServerRefusedError(reply.status, text)


def _send_with_tokens(method: str, url: str, headers: dict[str, str], body: object) -> _ServerReply:
    """NOMAD_TOKEN is set for Nomad's sake, so it goes only to a server that has asked for it."""
    reply = _send(method, url, headers, body)
    if not reply.asks_for_a_nomad_token:
        return reply
    if nomad_token := _nomad_token_header():
        return _send(method, url, headers | nomad_token, body)
    return reply


def _send(method: str, url: str, headers: dict[str, str], body: object) -> _ServerReply:
    parts = urlsplit(url)
    identity = (global_option("client-cert-path"), global_option("client-cert-key-path"))
    tls = endpoint.client_tls(url, global_option("client-ca-path"), identity=identity)
    try:
        connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=CONNECT_TIMEOUT, context=tls)
            if tls
            else http.client.HTTPConnection(parts.netloc, timeout=CONNECT_TIMEOUT)
        )
        connection.connect()
        connection.sock.settimeout(REPLY_TIMEOUT)
        data = None if body is None else json.dumps(body).encode()
        target = f"{parts.path}?{parts.query}".removesuffix("?")
        connection.request(method, target, data, {**headers, "Content-Type": "application/json"})
        response = connection.getresponse()
        reply = _ServerReply(response.status, response.headers, response.read().decode(errors="replace"))
        connection.close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Failure(
            f"can't reach the Sherpa server at {parts.scheme}://{parts.netloc}: {error}; "
            "start it, or set --addr or SHERPA_ADDR"
        ) from None
    return reply
