"""The part of `sherpa policy validate` that holds `defaults` blocks against the cluster."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from sherpa_py.cli.base import Failure
from sherpa_py.cli.client import call, global_option, route
from sherpa_py.cli.output import print_columns, say
from sherpa_py.doctor.files import CheckedFile
from sherpa_py.doctor.preview import Matched, Preview, Server, files_in, read_jobs
from sherpa_py.model.keys import TargetKey
from sherpa_py.model.limits import Override
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.settings import NomadSettings, nomad_settings
from sherpa_py.policy.autoscaler.model import Dialect
from sherpa_py.policy.defaults.source import Defaults
from sherpa_py.policy.files import check_is_whole
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.foreground import run_in_foreground
from sherpa_py.support.text import plural

_NO_SERVER = "set SHERPA_ADDR to take the server's settings, API policies, pauses and pins into account"


def defaults_in(policy_dir: str | None, dialect: Dialect) -> Defaults:
    """The folder's `defaults` blocks, for checking a job that adds keys to them."""
    defaults = Defaults(reads_blocks=True)
    if policy_dir:
        defaults.hold(files_in(Path(policy_dir), dialect))
    return defaults


def refuse_cuts(files: Sequence[CheckedFile], policy_dir: str, dialect: Dialect) -> None:
    """Adds a fault to each draft that a server would take for its saved version, cut short."""
    saved = files_in(Path(policy_dir), dialect)
    folder = saved | {Path(checked.file).name: checked.whole for checked in files if checked.whole}
    for checked in files:
        if checked.whole:
            with checked.reading():
                earlier = saved.get(Path(checked.file).name)
                check_is_whole(checked.file, checked.whole, earlier, folder.values())


def find_matches(
    files: Sequence[CheckedFile], policy_dir: str | None, dialect: Dialect, cross_namespace: bool
) -> dict[str, list[Matched]]:
    """By file, for those with `defaults` blocks. With no cluster to ask, each gets a note instead."""
    with_blocks = [checked for checked in files if checked.selectors]
    if not with_blocks:
        return {}
    try:
        server, settings, note = _ask_the_server(nomad_settings(os.environ))
        jobs = run_in_foreground(read_jobs(settings))
    except (NomadError, SettingError) as error:
        for checked in with_blocks:
            checked.notes.append(f"what it matches is not listed, since Nomad's jobs can't be read: {error}")
        return {}
    by_folder: dict[Path, list[CheckedFile]] = {}
    for checked in files:
        if checked.whole:
            by_folder.setdefault(Path(policy_dir or Path(checked.file).parent).absolute(), []).append(checked)
    matches = {}
    for folder, together in by_folder.items():
        given = {Path(checked.file).name: checked.whole for checked in together if checked.whole}
        saved = files_in(folder, dialect)
        # A file that already lies in the folder has no earlier version to be held against.
        in_place = {Path(one.file).name for one in together if Path(one.file).absolute().parent == folder}
        before = {name: file for name, file in saved.items() if name not in in_place}
        preview = Preview(before, saved | given, server, dialect, cross_namespace, time.time())
        for checked in together:
            if checked.selectors:
                matches[checked.file] = preview.examine(checked, jobs)
    with_blocks[-1].notes += filter(None, [note])
    return matches


def _ask_the_server(settings: NomadSettings) -> tuple[Server, NomadSettings, str | None]:
    """Also returns the settings with the namespaces that it watches, and why it was not asked, if so."""
    if not global_option("addr").value:
        return Server(), settings, _NO_SERVER
    try:
        info = call("GET", route("system", "info"))
        status = call("GET", route("status"))
    except Failure as error:
        return Server(), settings, f"API policies, pauses and pins are left out: {error.message}"
    server = Server(
        reads_meta="Nomad Job Group Meta" in info["PolicyEngines"],
        reads_own_keys=info.get("MetaOverridesDefaults", True),
        reads_blocks="Nomad Scaling Blocks" in info["PolicyEngines"],
        dry_run=info["DryRun"],
        rows={_key_of(row): row for row in status["Groups"]},
        pins={_key_of(pin): msgspec.convert(pin["Override"], Override) for pin in status.get("Pins", ())},
        is_paused=_is_paused,
    )
    watched = tuple(filter(None, info["Namespace"].split(",")))
    return server, replace(settings, namespaces=watched or settings.namespaces), None


def _key_of(row: Mapping[str, Any]) -> TargetKey:
    return TargetKey(row["Namespace"], row["Job"], row["Group"])


def _is_paused(key: TargetKey) -> bool:
    try:
        groups = call("GET", route("explain", key.job, key.group), namespace=key.namespace)["Groups"]
    except Failure:
        return False  # It is then listed as moving, which is the safer mistake.
    return any(group["Pause"] for group in groups)


def print_matches(file: str, matched: Sequence[Matched]) -> None:
    if not matched:
        return
    new = sum(one.NewlyScaled for one in matched)
    raised = sum(one.GoesTo is not None and one.GoesTo > one.Count for one in matched)
    lowered = sum(one.GoesTo is not None and one.GoesTo < one.Count for one in matched)
    groups = plural(sum(bool(one.Blocks) for one in matched), "group")
    say(f"{file}: matches {groups}: {new} newly scaled, {raised} raised to a min, {lowered} above a max")
    rows = [
        (
            one.Namespace,
            f"{one.Job}:{one.Group}",
            ", ".join(one.Blocks),
            one.Count,
            one.Min,
            one.Max,
            one.Outcome,
        )
        for one in matched
    ]
    print_columns([("Namespace", "Job:Group", "Blocks", "Count", "Min", "Max", "Outcome"), *rows])
