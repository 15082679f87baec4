"""Calls to a Sherpa server, with the standard library alone so that commands start quickly."""

import http.client
import json
import os
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit

import click

from sherpa_py.cli.base import GLOBAL_OPTIONS, Failure
from sherpa_py.support import endpoint

CONNECT_TIMEOUT, REPLY_TIMEOUT = 5, 60
REDIRECTS = 5
NOMAD_TOKEN = "X-Nomad-Token"

namespace_option = click.option("--namespace", help="The job's namespace; by default, the server's own.")
group_option = click.option("--group-name", help="One task group of the job.")


class RefusedError(Failure):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"the server answered {status}: {text}")
        self.status = status


def route(*parts: str | None) -> str:
    """`/v1/…`, leaving out the parts that are None."""
    if "" in parts:
        raise click.UsageError("a job ID, group name or event ID can't be empty")
    return "/v1/" + "/".join(quote(part, safe="", errors="surrogateescape") for part in parts if part)


def call(method: str, path: str, body: object = None, **query: object) -> Any:
    """The reply's JSON. Follows a standby's redirect to the leader."""
    given = click.get_current_context().meta
    flags = {name: given.get(name) or os.environ.get(endpoint.variable_of(name)) for name in GLOBAL_OPTIONS}
    addr, *tls_files = (endpoint.flag_named(name, value) for name, value in flags.items())
    base, basic = endpoint.address(addr, "http://127.0.0.1:8000", "https" if tls_files[0].value else "http")
    headers = endpoint.Endpoint(base, basic).headers_now()
    token_file = endpoint.variable(os.environ, "SHERPA_API_TOKEN_FILE")
    if token := endpoint.secret(endpoint.variable(os.environ, "SHERPA_API_TOKEN"), token_file):
        headers = {"Authorization": f"Bearer {token.value}"}
    parameters = urlencode({k: v for k, v in query.items() if v is not None}, errors="surrogateescape")
    url = f"{base}{path}?{parameters}".removesuffix("?")
    withheld = ""
    for _ in range(REDIRECTS):
        status, said, text = _send(method, url, headers, body, tls_files)
        # NOMAD_TOKEN is set for Nomad's sake, so each server must ask for it.
        asked = status == 401 and said.get("WWW-Authenticate", "").startswith(NOMAD_TOKEN)
        if asked and not withheld and (own := endpoint.variable(os.environ, "NOMAD_TOKEN").value):
            status, said, text = _send(method, url, {**headers, NOMAD_TOKEN: _one_line(own)}, body, tls_files)
        if status not in (307, 308) or not (location := said.get("Location")):
            break
        previous, url = url, urljoin(url, location)
        if previous.startswith("https") and not url.startswith("https"):
            headers, withheld = {}, " (the token was not sent, because the leader's address is not https)"
    else:
        raise Failure(f"{base} redirects in a loop; check each server's --cluster-advertise-addr")
    if status >= 300:
        raise RefusedError(status, text.strip()[:4000] + (withheld if status == 401 else ""))
    try:
        return json.loads(text) if text else None
    except ValueError:
        raise Failure(f"the reply from {base} is not a Sherpa server's") from None


def _one_line(token: str) -> str:
    """The library's own refusal would repeat the token."""
    if not (token.isascii() and token.isprintable()):
        raise Failure("NOMAD_TOKEN holds a character that no token has; copy it again")
    return token


def _send(
    method: str, url: str, headers: dict[str, str], body: object, tls_files: list[endpoint.Setting]
) -> tuple[int, http.client.HTTPMessage, str]:
    parts = urlsplit(url)
    ca, cert, key = tls_files
    tls = endpoint.client_tls(url, ca, identity=(cert, key))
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
        reply = response.status, response.headers, response.read().decode(errors="replace")
        connection.close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Failure(
            f"can't reach the Sherpa server at {parts.scheme}://{parts.netloc}: {error}; "
            "start it, or set --addr or SHERPA_ADDR"
        ) from None
    return reply
