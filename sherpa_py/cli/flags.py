"""The server's flags. Each is also a variable: `--bind-addr` is `SHERPA_BIND_ADDR`."""

from functools import partial
from typing import Any

import click

from sherpa_py.cli.base import BOOLEAN, Typed
from sherpa_py.support import values
from sherpa_py.support.endpoint import variable_of


def _repeated(name: str, meaning: str) -> click.Option:
    """A flag that can be given several times. Its variable has one value to a line."""
    lines = Typed("text", str)
    lines.envvar_list_splitter = "\n"  # type: ignore[misc]
    return click.Option(
        [f"--{name}"],
        type=lines,
        multiple=True,
        default=(),
        envvar=variable_of(name),
        show_envvar=True,
        help=meaning,
    )


def at_least_seconds(least: float) -> Typed:
    def read(raw: object) -> float:
        seconds = values.seconds(raw)
        if seconds < least:
            raise ValueError(f"write at least {least:g} seconds")
        return seconds

    return Typed("duration", read)


def _rate(raw: object) -> float:
    fix = "write the calls a second as a number from 1 up, or 0 for no limit"
    rate = values.number(raw, fix)
    if rate != 0 and rate < 1:
        raise ValueError(fix)
    return rate


def read_port(raw: object) -> int:
    port = values.count(raw) if str(raw).strip().isdecimal() else 0
    if not 0 < port < 65536:
        raise ValueError("write a port from 1 to 65535")
    return port


def _prefix(raw: object) -> str:
    """Reads a path in a store, and gives it one slash, at its end."""
    path = str(raw).strip().strip("/")
    if not path:
        raise ValueError("write a path such as sherpa/")
    return f"{path}/"


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


def _flag(name: str, default: Any, meaning: str, kind: click.ParamType[Any] | None = None) -> click.Option:
    """A flag with its variable. A boolean takes `--flag`, `--flag=true` and `--flag=false`."""
    if isinstance(default, bool):
        kind = BOOLEAN
        default = str(default).lower()
    when_bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if kind is BOOLEAN else {}
    return click.Option(
        [f"--{name}"],
        type=kind,
        default=default,
        envvar=variable_of(name),
        show_envvar=True,
        show_default=True,
        help=meaning,
        **when_bare,
    )


def _count(least: int) -> Typed:
    return Typed("number", partial(values.count, least=least))


PRICE = Typed("price", values.price)
CROSS_NAMESPACE_FLAG = _flag(
    "policy-allow-cross-namespace", False, "Let a policy in a job read the use of other namespaces."
)

# What `doctor` needs in order to see the same services and policies as the server.
SERVICE_FLAGS = [
    _repeated("config", "A file or folder that describes metric sources and pools' providers."),
    _flag(
        "autoscaler-evaluation-interval",
        "10",
        "Seconds between a group's evaluations.",
        at_least_seconds(0.1),
    ),
    _flag(
        "nomad-stats-rate",
        "1200",
        "The most stats calls a second, or 0 for no limit. Beyond it, groups are read in rotation.",
        Typed("number", _rate),
    ),
    _flag("policy-engine-api-enabled", True, "Take policies through the API."),
    _flag("policy-engine-nomad-scaling-enabled", False, "Read policies from jobs' scaling blocks."),
    _flag(
        "policy-dir", None, "A folder of policy files in HCL or JSON, which are reloaded when they change."
    ),
    CROSS_NAMESPACE_FLAG,
    _flag("storage-consul-enabled", False, "Keep state in Consul, and elect a leader there."),
    _flag("storage-consul-path", "sherpa/", "The prefix of its keys.", Typed("path", _prefix)),
    _flag("storage-consul-namespace", None, "Their namespace, in Consul Enterprise."),
    _flag("storage-consul-partition", None, "Their admin partition, in Consul Enterprise."),
    _flag("storage-nomad-enabled", False, "Keep state in Nomad's variables, and elect a leader there."),
    _flag("storage-nomad-path", "sherpa/", "The prefix of their paths.", Typed("path", _prefix)),
    _flag("storage-nomad-namespace", None, "Their namespace, if not that of NOMAD_NAMESPACE."),
    _flag("storage-path", None, "The SQLite file for state in neither Consul nor Nomad."),
    _flag(
        "metric-provider-prometheus-addr",
        None,
        "Prometheus's URL, with any path, user:password@ or parameters.",
    ),
    _flag("metric-provider-prometheus-token-file", None, "A file that holds a bearer token for it."),
    _flag("metric-provider-prometheus-ca-path", None, "A CA file to verify it with."),
    _repeated("metric-provider-prometheus-header", "`NAME: VALUE`, to send with each query. It repeats."),
]

SERVER_FLAGS = [
    _flag("autoscaler-enabled", True, "Evaluate policies. Without it, only requests scale."),
    _flag("autoscaler-num-threads", 3, "How many jobs are acted on at once.", _count(1)),
    _flag("dry-run", False, "Decide and report, but change nothing in Nomad or the store."),
    _flag("nomad-max-connections", 32, "The most connections to Nomad, in all.", _count(4)),
    _flag("policy-engine-nomad-meta-enabled", True, "Read policies from task groups' meta."),
    _flag(
        "policy-engine-strict-checking-enabled", True, "Hold scale requests to an enabled policy's bounds."
    ),
    _flag("sizes-enabled", True, "Sample every task, to advise on what it should reserve."),
    _flag("sizes-cpu-price", None, "What 1,000 MHz cost a month.", PRICE),
    _flag("sizes-memory-price", None, "What 1 GiB of memory costs a month.", PRICE),
    _flag("bind-addr", "127.0.0.1", "The address to listen on."),
    _flag("bind-port", 8000, "The port to listen on.", Typed("port", read_port)),
    _flag("tls-cert-path", None, "A certificate, to serve HTTPS."),
    _flag("tls-cert-key-path", None, "Its key."),
    _flag(
        "api-token-file", None, "A file that holds the token that callers need, in place of SHERPA_API_TOKEN."
    ),
    _flag(
        "api-auth",
        "sherpa",
        "With nomad, callers may do what their own Nomad token may.",
        _choice("sherpa", "nomad"),
    ),
    _flag("api-allow-anonymous-writes", False, "With no token set, accept writes from beyond loopback."),
    _flag(
        "api-protect-reads",
        None,
        "With false, anyone may read. With true, refuse to start without a token.",
        BOOLEAN,
    ),
    _flag("cluster-advertise-addr", None, "The URL at which standbys' clients reach this server."),
    _flag("cluster-name", None, "Refuse to start on a store that has another name."),
    *SERVICE_FLAGS,
    _flag("storage-event-retention", "15d", "How long events are kept.", at_least_seconds(1)),
    _flag("notify-webhook-url", None, "Post notifications here."),
    _flag("telemetry-prometheus", False, "No effect: Prometheus metrics are always served."),
    _flag("telemetry-statsd-address", None, "Send metrics to this host:port over UDP."),
    _flag("telemetry-statsite-address", None, "Send metrics to this host:port over TCP."),
    _flag(
        "log-level",
        "info",
        "The least severe level to log.",
        _choice("trace", "debug", "info", "warn", "warning", "error", "fatal", "panic"),
    ),
    _flag("log-format", "auto", "auto is JSON off a terminal.", _choice("auto", "json", "zerolog", "human")),
    _flag("log-use-color", False, "Colour the human format."),
    _flag("log-enable-dev", False, "Add the source file and line to each log line."),
    _flag("ui", False, "Serve the web UI at /ui."),
    _flag("debug-enabled", False, "Serve task and thread stacks at /debug/pprof/."),
]


def default_values() -> dict[str, Any]:
    """What each of the server's flags holds when nothing sets it, by click's name for the flag."""
    return {str(flag.name): () if flag.multiple else flag.type(flag.default) for flag in SERVER_FLAGS}
