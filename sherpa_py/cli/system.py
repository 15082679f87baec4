"""`sherpa system`."""

import click

from sherpa_py.cli.base import Group, format_option
from sherpa_py.cli.client import call, route
from sherpa_py.cli.output import print_columns, print_json, say

_INFO = {
    "Nomad Address": "NomadAddress",
    "Policy Engine": "PolicyEngine",
    "Storage Backend": "StorageBackend",
    "Internal AutoScaling Engine": "InternalAutoScalingEngine",
    "Strict Policy Checking": "StrictPolicyChecking",
}
_LEADER = {
    "Is Self": "IsSelf",
    "Leader Address": "LeaderAddress",
    "Leader Cluster Address": "LeaderClusterAddress",
    "HA Enabled": "HAEnabled",
}


@click.group(cls=Group, examples=["sherpa system info"])
def system() -> None:
    """Look at the server itself."""


def _print_rows(name: str, rows: dict[str, str], form: str) -> None:
    reply = call("GET", route("system", name))
    if form == "json":
        print_json(reply)
    else:
        print_columns((title, reply[field]) for title, field in rows.items())


@system.command(examples=["sherpa system info", "sherpa system info --addr http://127.0.0.1:8000"])
@format_option
def info(form: str) -> None:
    """Show how the server is set up."""
    _print_rows("info", _INFO, form)


@system.command(examples=["sherpa system leader"])
@format_option
def leader(form: str) -> None:
    """Show which server leads."""
    _print_rows("leader", _LEADER, form)


@system.command(examples=["sherpa system health"])
@format_option
def health(form: str) -> None:
    """Check the server's health. Exits 70, with the cause, when it is unhealthy."""
    reply = call("GET", route("system", "health"))
    if form == "json":
        print_json(reply)
    else:
        say(f"Sherpa server status: {reply['status']}")


@system.command(examples=["sherpa system metrics"])
@format_option
def metrics(form: str) -> None:
    """List the server's metrics. A sample's value is its mean."""
    reply = call("GET", route("system", "metrics"))
    if form == "json":
        print_json(reply)
        return
    rows = [("Name", "Type", "Value")]
    for kind, field in (("Gauge", "Value"), ("Counter", "Sum"), ("Sample", "Mean")):
        for metric in reply[f"{kind}s"]:
            labels = ",".join(f"{name}={value}" for name, value in (metric["Labels"] or {}).items())
            rows.append((metric["Name"] + (f"{{{labels}}}" if labels else ""), kind, f"{metric[field]:.12g}"))
    print_columns(rows)
