"""The gateway's flags.

A server's variables may be in the same environment, so the gateway's own start with SHERPA_GATEWAY_:
`--bind-port` is `SHERPA_GATEWAY_BIND_PORT`. Those for the log, the token and the servers' addresses don't.
"""

from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import click

from sherpa_py.cli.base import DURATION, Typed
from sherpa_py.cli.flags import SERVER_FLAGS, at_least_seconds, read_port
from sherpa_py.support import values
from sherpa_py.support.endpoint import variable_of

MOST_PROCESSES = 64


def _networks(raw: object) -> tuple[IPv4Network | IPv6Network, ...]:
    words = str(raw).replace(",", " ").split()
    if [word.lower() for word in words] == ["none"]:
        return ()
    try:
        return tuple(ip_network(word, strict=False) for word in words)
    except ValueError:
        raise ValueError("write addresses or networks with commas, such as 10.0.0.0/8,::1, or none") from None


def _flag(name: str, default: Any, meaning: str, kind: click.ParamType[Any] | None = None) -> click.Option:
    return click.Option(
        [f"--{name}"],
        type=kind,
        default=default,
        envvar=variable_of(f"gateway-{name}"),
        show_envvar=True,
        show_default=True,
        help=meaning,
    )


def _count(least: int) -> Typed:
    return Typed("number", partial(values.count, least=least))


_PROCESSES = Typed(
    "number",
    values.only(values.count, lambda number: 0 < number <= MOST_PROCESSES, f"write 1 to {MOST_PROCESSES}"),
)

GATEWAY_FLAGS = [
    _flag("bind-addr", "127.0.0.1", "The address to listen on."),
    _flag("bind-port", 8080, "The port to listen on.", Typed("port", read_port)),
    _flag("tls-cert-path", None, "A certificate, to serve HTTPS."),
    _flag("tls-cert-key-path", None, "Its key."),
    _flag(
        "trusted-proxies",
        "127.0.0.0/8,::1",
        "The addresses and networks whose X-Forwarded headers are believed, or none.",
        Typed("networks", _networks),
    ),
    _flag("processes", 1, "How many processes share the port. Each uses one core at most.", _PROCESSES),
    _flag("max-connections", 10000, "The most clients' connections of each process.", _count(8)),
    _flag("max-held", 5000, "The most requests that each process holds.", _count(1)),
    _flag("max-held-per-route", 1000, "The most of those for one group.", _count(1)),
    _flag("header-timeout", "10s", "How long a client may take over its headers.", at_least_seconds(0.1)),
    _flag(
        "client-timeout",
        "60s",
        "How long a client may stall in sending a body or in reading a response.",
        at_least_seconds(0.1),
    ),
    _flag("stop-delay", "0s", "How long it goes on accepting after SIGTERM, with failing health.", DURATION),
    _flag("stop-timeout", "25s", "How long it then waits for requests to end.", DURATION),
    click.Option(
        ["--addr-file"],
        envvar=variable_of("addr-file"),
        show_envvar=True,
        help="A file that lists the servers' addresses, and is read again when it changes.",
    ),
    click.Option(
        ["--api-token-file"],
        envvar=variable_of("api-token-file"),
        show_envvar=True,
        help="A file that holds the servers' API token, in place of SHERPA_API_TOKEN.",
    ),
    *(flag for flag in SERVER_FLAGS if flag.opts[0].startswith("--log-")),
]
