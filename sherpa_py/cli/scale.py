"""`sherpa scale`."""

from typing import Any

import click

from sherpa_py.cli.base import BOOLEAN, COUNT, CommandGroup, GroupOption, Typed, format_option
from sherpa_py.cli.client import ServerRefusedError, call, group_option, namespace_option, route
from sherpa_py.cli.output import print_columns, print_json, print_pairs, say
from sherpa_py.compat.sherpa_0_4.wording import event_time

_DEED = "sherpa_action"  # in the meta of an event that sets no count: what was done, in words
_FROM_API = "API"  # the source of a request's event
_WIDEST_CELL = 80


@click.group(cls=CommandGroup, examples=["sherpa scale out shop --group web", "sherpa scale status --latest"])
def scale() -> None:
    """Scale a group by hand, and list scaling events."""


def _pairs(raw: str) -> dict[str, str]:
    """Reads `k=v:k2=v2`. A part with no `=` belongs to the value before it, as in a URL or a time."""
    pairs: dict[str, str] = {}
    name = ""
    for part in raw.split(":"):
        if "=" in part.lstrip("="):
            name, _, value = part.partition("=")
            pairs[name] = value
        elif name:
            pairs[name] += f":{part}"
        else:
            raise ValueError("write name=value pairs, separated by colons")
    return pairs


def _add_command(direction: str) -> None:
    """Adds `scale in` or `scale out`."""

    @scale.command(
        direction,
        help=f"Scale a group {direction}, within its policy's bounds and cooldown.",
        examples=[f"sherpa scale {direction} shop --group web --count 2 --reason sale"],
    )
    @click.argument("job")
    @click.option("--group", "group_name", cls=GroupOption, required=True, help="The task group to scale.")
    @click.option("--count", type=COUNT, help="By how many; by default, the policy's step.")
    @click.option(
        "--meta",
        type=Typed("k=v:k2=v2", _pairs),
        multiple=True,
        help="Notes to keep with the event. It can repeat.",
    )
    @click.option("--reason", help="Why, for the event and the audit trail.")
    @namespace_option
    def command(
        job: str,
        group_name: str,
        count: int | None,
        meta: Any,
        reason: str | None,
        namespace: str | None,
        force: bool = False,
    ) -> None:
        path = route("scale", direction, job, group_name)
        notes = {name: value for pairs in meta for name, value in pairs.items()}
        if reason:
            notes["reason"] = reason
        reply = call(
            "POST",
            path,
            {"Meta": notes},
            count=count,
            force="true" if force else None,
            namespace=namespace,
        )
        print_pairs([("ID", reply["ID"]), ("EvalID", reply["EvaluationID"])])
        if "Draining" in reply:
            say(reply["Draining"], err=True)  # apart from what scripts read

    if direction == "in":
        command.params.append(click.Option(["--force"], is_flag=True, help="Skip the policy's drain."))


_add_command("in")
_add_command("out")


@scale.command(examples=["sherpa scale status", "sherpa scale status shop", "sherpa scale status --latest"])
@click.argument("name", metavar="[JOB|ID]", required=False)
@group_option
@click.option(
    "--latest", type=BOOLEAN, is_flag=False, flag_value="true", help="List each group's latest event alone."
)
@click.option("--namespace", help="One namespace, or * for all; by default, the server's own.")
@format_option
def status(
    name: str | None, group_name: str | None, latest: bool | None, namespace: str | None, form: str
) -> None:
    """List Sherpa's own scalings, newest first, or show one. `sherpa events` says why, and lists more."""
    one = None if name is None else _event_with_id(name)
    filters = {"job": name, "group": group_name, "latest": "true" if latest else None, "namespace": namespace}
    reply = one or call("GET", route("scale", "status"), **filters) or {}
    if form == "json":
        print_json(reply)
    elif one:
        _print_event(one)
    else:
        _print_events(reply, every_namespace=namespace == "*")


def _event_with_id(name: str) -> Any:
    """Returns None if no event has this ID, and it may be a job's."""
    try:
        return call("GET", route("scale", "status", name))
    except ServerRefusedError as error:
        if error.status == 404:
            return None
        raise


def _print_events(reply: dict[str, Any], every_namespace: bool) -> None:
    """The reply holds events by ID and then by group. For every namespace, it has that as a first level.

    Scripts read Sherpa 0.4.2's columns by their place, so the others come after them.
    """
    by_namespace = reply if every_namespace else {"": reply}
    events = []
    for namespace, by_id in by_namespace.items():
        for by_group in by_id.values():
            events += [{**event, "Namespace": namespace, "Label": label} for label, event in by_group.items()]
    events.sort(key=lambda event: -event["Time"])
    rows = [["Namespace", "ID", "Job:Group", "Status", "Time", "Change", "Reason"]]
    for event in events:
        first = [event[name] for name in ("Namespace", "ID", "Label", "Status")]
        rows.append([*first, event_time(event["Time"]), _change(event), _reason(event)])
    print_columns(rows if every_namespace else [row[1:] for row in rows])


def _change(event: dict[str, Any]) -> str:
    details = event["Details"]
    if not details["Direction"]:
        return _shortened((event["Meta"] or {}).get(_DEED, ""))
    counts = f", from {event['From']} to {event['To']}" if "To" in event else ""
    return f"{details['Direction']} by {details['Count']}{counts}"


def _reason(event: dict[str, Any]) -> str:
    reason: str = (event["Meta"] or {}).get("reason", "")
    if event["Source"] != _FROM_API:
        return reason
    return f"request: {_shortened(reason)}" if reason else "request"


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else f"{text[:_WIDEST_CELL]}…"


def _print_event(groups: dict[str, Any]) -> None:
    first = next(iter(groups.values()))
    pairs = [(name, first[name]) for name in ("ID", "EvalID", "Status", "Source")]
    print_pairs([*pairs, ("Time", event_time(first["Time"]))])
    say()
    rows = [("Job:Group", "ChangeCount", "Direction", "Meta")]
    deeds = []
    for label, event in sorted(groups.items()):
        meta = dict(event["Meta"] or {})
        details = event["Details"]
        if not details["Direction"] and _DEED in meta:
            deeds.append(meta[_DEED])
            # Such an action keeps its own bookkeeping in the meta too.
            meta = {name: value for name, value in meta.items() if not name.startswith("sherpa_")}
        notes = ",".join(f"{name}={value}" for name, value in sorted(meta.items()))
        rows.append((label, details["Count"], details["Direction"], notes))
    print_columns(rows)
    for deed in deeds:
        say(f"The action set no count: {deed}.")
    # Not every stored event has its counts. They go to standard error, apart from what scripts read.
    if "To" in first:
        say(f"The change was from a count of {first['From']} to {first['To']}.", err=True)
