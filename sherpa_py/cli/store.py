"""`sherpa store`."""

import os
import re
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
import msgspec

from sherpa_py.cli.base import CommandGroup, Failure
from sherpa_py.cli.files import read_file
from sherpa_py.cli.flags import SERVICE_FLAGS
from sherpa_py.support.foreground import run_in_foreground
from sherpa_py.support.text import plural, quoted
from sherpa_py.support.values import faults_at, json_document

if TYPE_CHECKING:
    from sherpa_py.settings.model import Settings
    from sherpa_py.store.places import Place

T = TypeVar("T")
LARGEST_MIB = 1024
_FLAGS = [flag for flag in SERVICE_FLAGS if flag.opts[0].startswith("--storage-")]


@click.group(
    cls=CommandGroup, examples=["sherpa store export backup.json", "sherpa store import backup.json"]
)
def store() -> None:
    """Back up the stored state, or move it between SQLite, Consul and Nomad.

    Give these commands the server's variables. They need no running server.
    """


@store.command(params=list(_FLAGS), examples=["sherpa store export --storage-consul-enabled backup.json"])
@click.argument("file", default="-")
def export(file: str, **flags: Any) -> None:
    """Write all that the store holds to FILE, or to standard output."""
    from sherpa_py.cli.settings import read_settings
    from sherpa_py.nomad.settings import home_namespace
    from sherpa_py.store.transfer import exported

    settings = read_settings(flags, os.environ)
    contents = _in_store(settings, lambda place: exported(place, home_namespace(settings.nomad)))
    try:
        # A pipe or a device can't be replaced by a rename.
        replaceable = Path(file).is_file() or not Path(file).exists()
        with click.open_file(file, "wb", atomic=replaceable) as out:
            out.write(msgspec.json.format(msgspec.json.encode(contents)) + b"\n")
    except OSError as error:
        raise Failure(f"can't write {file}: {error.strerror}") from None
    click.echo(f"Exported {plural(len(contents.Values), 'value')}.", err=True)


@store.command(
    "import", params=list(_FLAGS), examples=["sherpa store import --storage-nomad-enabled backup.json"]
)
@click.argument("file")
@click.option("--force", is_flag=True, help="Replace what the store holds, and depose its leader meanwhile.")
@click.option(
    "--from-namespace",
    metavar="NAME",
    help="The first namespace of the servers that wrote the data, if FILE names none or a wrong one.",
)
def import_(file: str, force: bool, from_namespace: str | None, **flags: Any) -> None:
    """Fill an empty store from FILE, or from standard input if that is -.

    If it is interrupted, run it again. Until then no server uses the store.
    """
    from sherpa_py.cli.settings import read_settings
    from sherpa_py.nomad.settings import home_namespace
    from sherpa_py.store.schema import home_in
    from sherpa_py.store.transfer import import_into, moved_to, values_of, with_home

    if from_namespace is not None and not re.fullmatch(r"[A-Za-z0-9-]+", from_namespace):
        raise click.UsageError(f"--from-namespace is {quoted(from_namespace)}; name one namespace")
    settings = read_settings(flags, os.environ)
    with faults_at(f"can't import {file}", Failure):
        values = values_of(json_document(read_file(file, LARGEST_MIB)))
        if from_namespace:
            values = moved_to(values, from_namespace)
        else:
            values = with_home(values, home_namespace(settings.nomad))
    _in_store(settings, lambda place: import_into(place, values, force))
    click.echo(f"Imported {plural(len(values), 'value')}.", err=True)
    click.echo(f"The store's first namespace is {quoted(home_in(values))}.", err=True)


def _in_store(settings: "Settings", work: Callable[["Place"], Coroutine[Any, Any, T]]) -> T:
    """Runs `work` on the store that the settings name."""
    from sherpa_py.store.backend import StoreError
    from sherpa_py.store.places import chosen_place

    place = chosen_place(settings)
    for warning in place.warnings:
        click.echo(f"Warning: {warning}.", err=True)
    try:
        return run_in_foreground(work(place))
    except StoreError as error:
        raise Failure(str(error)) from None
