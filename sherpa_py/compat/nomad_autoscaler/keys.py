"""Every setting of nomad-autoscaler's agent: how it is read, and its default.

A key is `block.name`. Its flag is the same with hyphens, so `http.bind_port` is `-http-bind-port`.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from sherpa_py.support import values


class AgentKey(NamedTuple):
    """One setting of the agent."""

    read: Callable[[Any], Any]  # raises ValueError with the fix
    meaning: str = ""
    default: Any = None
    variable: str = ""  # the one of Nomad's that counts where the key is not given
    unused: str = ""  # why it has no meaning here


def _port(raw: object) -> int:
    """0 passes, and counts as not given."""
    if not str(raw).strip().isdecimal() or values.count(raw) > 65535:
        raise ValueError("write a port from 1 to 65535")
    return values.count(raw)


def _names(raw: object) -> str:
    """Reads one name or a list of them, and joins them with commas."""
    names = raw if isinstance(raw, list | tuple) else [raw]
    return ",".join(map(values.text, names))


def _between(least: float, most: float, span: str) -> Callable[[object], float]:
    """A reader of durations within these bounds. 0 passes, and counts as not given."""

    def allowed(seconds: float) -> bool:
        return seconds == 0 or least <= seconds <= most

    return values.only(values.seconds, allowed, f"write a duration {span}")


def _unused(block: str, names: str, why: str, read: Callable[[Any], Any] = str) -> dict[str, AgentKey]:
    """Keys of one block that are accepted, and get a warning that says why they have no effect."""
    return {f"{block}.{name}": AgentKey(read, unused=why) for name in names.split()}


_text = values.text
_boolean = values.boolean
_variable_path = values.only(
    _text,
    re.compile(r"[A-Za-z0-9_~/-]{0,128}").fullmatch,
    "write up to 128 letters, digits and the signs - _ ~ /, as Nomad's variables need",
)
_LOCK = "high_availability.lock"
_PLAIN_METRICS = "metrics are counted as they happen, and carry no host name"

# Sherpa's log level for each of the agent's.
LEVELS = {level: level for level in ("trace", "debug", "info", "warn", "error")} | {"off": "panic"}

KEYS = {
    "log_level": AgentKey(_text, "trace, debug, info, warn, error or off.", "info"),
    "log_json": AgentKey(_boolean, "Log JSON lines.", False),
    "log_include_location": AgentKey(_boolean, "Log the source file and line.", False),
    "enable_debug": AgentKey(_boolean, "Serve stacks at /debug/pprof/.", False),
    "plugin_dir": AgentKey(_text, "Where plugins are.", "plugins"),
    "http.bind_address": AgentKey(_text, "The address to listen on.", "127.0.0.1"),
    "http.bind_port": AgentKey(_port, "The port to listen on.", 8080),
    "nomad.address": AgentKey(_text, "Nomad's URL.", None, "NOMAD_ADDR"),
    "nomad.region": AgentKey(_text, "Its region.", None, "NOMAD_REGION"),
    "nomad.namespace": AgentKey(_names, "A namespace, several, or *.", None, "NOMAD_NAMESPACE"),
    "nomad.token": AgentKey(_text, "An ACL token.", None, "NOMAD_TOKEN"),
    "nomad.http_auth": AgentKey(_text, "user:password, for a proxy before Nomad.", None, "NOMAD_HTTP_AUTH"),
    "nomad.ca_cert": AgentKey(_text, "A CA file to verify Nomad with.", None, "NOMAD_CACERT"),
    "nomad.ca_path": AgentKey(_text, "A folder of such files.", None, "NOMAD_CAPATH"),
    "nomad.client_cert": AgentKey(_text, "A certificate to show Nomad.", None, "NOMAD_CLIENT_CERT"),
    "nomad.client_key": AgentKey(_text, "Its key.", None, "NOMAD_CLIENT_KEY"),
    "nomad.tls_server_name": AgentKey(
        _text, "The name in Nomad's certificate.", None, "NOMAD_TLS_SERVER_NAME"
    ),
    "nomad.skip_verify": AgentKey(_boolean, "Don't verify that certificate.", None, "NOMAD_SKIP_VERIFY"),
    "policy.dir": AgentKey(_text, "A folder of policy files."),
    "policy.default_cooldown": AgentKey(values.seconds, "For policies that set none.", 300),
    "policy.default_evaluation_interval": AgentKey(
        _between(0.1, values.MAX_SECONDS, "of at least 100ms"), "For policies that set none.", 10
    ),
    "policy.source_disable_file": AgentKey(_boolean, "Read no policy files.", False),
    "policy.source_disable_nomad": AgentKey(_boolean, "Read no scaling blocks.", False),
    "telemetry.prometheus_metrics": AgentKey(_boolean, "No effect: they are always served.", False),
    "telemetry.statsd_address": AgentKey(_text, "Send metrics here over UDP."),
    "telemetry.statsite_address": AgentKey(_text, "Send metrics here over TCP."),
    "high_availability.enabled": AgentKey(_boolean, "Scale only while holding a lock in Nomad.", False),
    f"{_LOCK}_namespace": AgentKey(_text, "The lock's namespace.", "default"),
    f"{_LOCK}_path": AgentKey(_variable_path, "Its variable.", "nomad-autoscaler/lock"),
    f"{_LOCK}_ttl": AgentKey(_between(10, 86400, "from 10s to 24h"), "How long a renewal lasts.", 60),
    f"{_LOCK}_delay": AgentKey(values.seconds, "How long an expired lock stays closed.", 30),
    **_unused("nomad", "block_query_wait_time", "Sherpa follows Nomad's event stream"),
    **_unused("policy_eval", "workers ack_timeout delivery_limit", "each policy has a loop of its own"),
    **_unused("telemetry", "collection_interval prometheus_retention_time", _PLAIN_METRICS),
    **_unused("telemetry", "disable_hostname enable_hostname_label", _PLAIN_METRICS, _boolean),
    **_unused("telemetry", "dogstatsd_address dogstatsd_tags", "give DogStatsD's address as statsd_address"),
    **_unused(
        "telemetry",
        "circonus_api_token circonus_api_app circonus_api_url circonus_submission_interval "
        "circonus_submission_url circonus_check_id circonus_check_force_metric_activation "
        "circonus_check_instance_id circonus_check_search_tag circonus_check_tags "
        "circonus_check_display_name circonus_broker_id circonus_broker_select_tag",
        "Sherpa sends nothing to Circonus",
    ),
    **_unused(
        "dynamic_application_sizing",
        "metrics_preload_threshold evaluate_after namespace_label job_label group_label task_label "
        "cpu_metric memory_metric",
        "Sherpa changes counts, not sizes",
    ),
}


def flag_of(key: str) -> str:
    return "-" + re.sub("[._]", "-", key.replace("dynamic_application_sizing", "das"))
