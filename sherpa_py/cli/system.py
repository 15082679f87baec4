"""`sherpa system`."""

from collections.abc import Callable
from typing import Any

import click

from sherpa_py.cli.base import CommandGroup, format_option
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


@click.group(cls=CommandGroup, examples=["sherpa system info --addr http://127.0.0.1:8000"])
def system() -> None:
    """Look at the server itself."""


def _shows(print_text: Callable[[Any], None]) -> None:
    """Makes a command of a function that prints a reply. The command and its route have that name."""
    name = print_text.__name__

    @system.command(name, help=print_text.__doc__, examples=[f"sherpa system {name}"])
    @format_option
    def command(form: str) -> None:
        reply = call("GET", route("system", name))
        if form == "json":
            print_json(reply)
        else:
            print_text(reply)


@_shows
def info(reply: Any) -> None:
    """Show how the server is set up."""
    print_columns((title, reply[field]) for title, field in _INFO.items())


@_shows
def leader(reply: Any) -> None:
    """Show which server leads."""
    print_columns((title, reply[field]) for title, field in _LEADER.items())


@_shows
def health(reply: Any) -> None:
    """Check the server's health. Exits 70, with the cause, when it is unhealthy."""
    say(f"Sherpa server status: {reply['status']}")


@_shows
def metrics(reply: Any) -> None:
    """List the server's metrics. A sample's value is its mean."""
    rows = [("Name", "Type", "Value")]
    for kind, field in (("Gauge", "Value"), ("Counter", "Sum"), ("Sample", "Mean")):
        for metric in reply[f"{kind}s"]:
            labels = ",".join(f"{name}={value}" for name, value in (metric["Labels"] or {}).items())
            full_name = f"{metric['Name']}{{{labels}}}" if labels else metric["Name"]
            rows.append((full_name, kind, f"{metric[field]:.12g}"))
    print_columns(rows)
