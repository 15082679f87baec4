"""The keys for a group's requests, and which group has which host.

A host stays with the group that claimed it first, so that one job can't take another's traffic.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from sherpa_py.kinds.group.decide.spec import GroupSpec
from sherpa_py.model.gateways import HttpSettings
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.policy import Fault, Resolved
from sherpa_py.support import values
from sherpa_py.support.text import quoted

MOST_ITEMS = 20
LONGEST_ITEM = 253
_HOST = re.compile(r"[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?(\.[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?)*")


def _items(raw: object) -> list[str]:
    """Reads a list, or one text with commas. Each item stands once."""
    texts = map(values.text, raw) if isinstance(raw, list) else [values.text(raw)]
    parts = (part.strip() for text in texts for part in text.split(","))
    items = list(dict.fromkeys(filter(None, parts)))
    if len(items) > MOST_ITEMS or any(len(item) > LONGEST_ITEM for item in items):
        raise ValueError(f"the limit is {MOST_ITEMS} items of {LONGEST_ITEM} characters")
    return items


def read_hosts(raw: object) -> str | None:
    hosts = dict.fromkeys(map(_host, _items(raw)))
    return ", ".join(hosts) or None


def _host(typed: str) -> str:
    """The name as a browser sends it."""
    try:
        host = typed.lower().removesuffix(".").encode("idna").decode()
    except UnicodeError:
        host = ""
    if not _HOST.fullmatch(host):
        raise ValueError("write a name such as shop.example.com, with no scheme, port, path or wildcard")
    return host


def read_paths(raw: object) -> str | None:
    paths = _items(raw)
    if not all(re.fullmatch(r"/[!-~]*", path) and "*" not in path for path in paths):
        raise ValueError("write paths, with commas between them, such as /healthz, /robots.txt")
    return ", ".join(paths) or None


def read_agents(raw: object) -> str | None:
    return ", ".join(_items(raw)) or None


def items_of(text: str | None) -> tuple[str, ...]:
    """The items of what one of the readers above has returned."""
    return tuple(text.split(", ")) if text else ()


class Wish(NamedTuple):
    """What a group asks for."""

    job_created: int  # of two that ask at once, the older job is the first
    settings: HttpSettings | None  # None to keep what it has


def wish_of(policy: Resolved, job_created: int, is_stopped: bool) -> Wish | None:
    """A mistake in a policy must not take its site down, nor a stop of the job free its hosts."""
    if policy.parsed.faults or is_stopped:
        return Wish(job_created, None)
    spec = policy.parsed.spec_as(GroupSpec)
    return Wish(job_created, spec.http) if spec and spec.http else None


def granted(
    held: Mapping[TargetKey, HttpSettings], wishes: Mapping[TargetKey, Wish]
) -> dict[TargetKey, HttpSettings]:
    """The routes that follow from those that are `held`. A group that wishes for none loses its own."""
    kept = {key: _still_wanted(settings, wishes[key]) for key, settings in held.items() if key in wishes}
    routes = {key: settings for key, settings in kept.items() if settings.hosts}
    holders = holders_of(routes)
    held_by = holders_of(held)

    def place_in_line(key: TargetKey) -> tuple[object, ...]:
        """A host that a group gives up goes first to another group of its job, as after a renaming."""
        settings = wishes[key].settings
        former_holders = (held_by[host] for host in settings.hosts if host in held_by) if settings else ()
        is_of_the_same_job = any(holder.job_key == key.job_key and holder != key for holder in former_holders)
        return not is_of_the_same_job, wishes[key].job_created, key

    for key in sorted(wishes, key=place_in_line):
        wanted = wishes[key].settings
        if wanted and all(holders.get(host, key) == key for host in wanted.hosts):
            routes[key] = wanted
            holders |= dict.fromkeys(wanted.hosts, key)
    return routes


def _still_wanted(held: HttpSettings, wish: Wish) -> HttpSettings:
    if not wish.settings:
        return held
    return replace(held, hosts=tuple(host for host in held.hosts if host in wish.settings.hosts))


def holders_of(routes: Mapping[TargetKey, HttpSettings]) -> dict[str, TargetKey]:
    return {host: key for key, settings in routes.items() for host in settings.hosts}


def unless_taken(policy: Resolved, key: TargetKey, holders: Mapping[str, TargetKey]) -> Resolved:
    """Returns the same policy, made invalid if another group has one of its hosts."""
    spec = policy.parsed.spec_as(GroupSpec)
    if not spec or not spec.http:
        return policy
    for host in spec.http.hosts:
        holder = holders.get(host, key)
        if holder == key:
            continue
        who = holder.label if holder.namespace == key.namespace else "a group in another namespace"
        name = spec.key_for("http")
        fault = Fault(name, f"{name}: {who} claimed {quoted(host, LONGEST_ITEM)} first; choose another host")
        return replace(policy, parsed=policy.parsed.made_invalid([fault]))
    return policy
