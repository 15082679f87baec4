"""The keys under which Sherpa 0.4.2 keeps policies and events in Consul.

They name no namespace, and escape nothing, so some groups can't have one. store/schema.py uses these keys
where it can, so that either program reads what the other has stored.
"""

POLICIES = "policies/"
EVENTS = "state/events/"
LATEST_EVENTS = "state/latest-events/"


def key_for(table: str, job: str, group: str, event_id: str = "") -> str | None:
    """Returns Sherpa 0.4.2's key for a value, or None if it has no such table or would misread the names."""
    if "/" in job + group:
        return None
    if table == "policies":
        return f"{POLICIES}{job}/{group}"
    if ":" in group:
        return None
    if table == "events":
        return f"{EVENTS}{event_id}/{job}:{group}"
    if table == "latest-events":
        return f"{LATEST_EVENTS}{job}:{group}"
    return None


def parse_key(key: str) -> tuple[str, list[str]] | None:
    """Returns a key's table, and the names in it: the job, the group and, for an event, its ID.

    A key of the wrong form gives too few names, and one that is not Sherpa 0.4.2's gives None.
    """
    if key.startswith(POLICIES):
        return "policies", key.removeprefix(POLICIES).rsplit("/", 1)
    if key.startswith(LATEST_EVENTS):
        return "latest-events", key.removeprefix(LATEST_EVENTS).rsplit(":", 1)
    if key.startswith(EVENTS):
        event_id, _, label = key.removeprefix(EVENTS).partition("/")
        return "events", [*label.rsplit(":", 1), event_id]
    return None
