"""`sherpa agent`."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import Command
from sherpa_py.cli.flags import SERVER_FLAGS
from sherpa_py.cli.server import serve
from sherpa_py.compat.nomad_autoscaler.keys import KEYS, AgentKey, flag_of
from sherpa_py.support import values

if TYPE_CHECKING:
    from sherpa_py.settings.model import Settings

# The agent lacks these flags of the server's, since nomad-autoscaler's own settings decide the same things.
_REPLACED_FLAGS = {
    "--autoscaler-evaluation-interval",
    "--bind-addr",
    "--bind-port",
    "--config",
    "--debug-enabled",
    "--log-enable-dev",
    "--log-format",
    "--log-level",
    "--policy-dir",
    "--policy-engine-api-enabled",
    "--policy-engine-nomad-meta-enabled",
    "--policy-engine-nomad-scaling-enabled",
    "--telemetry-prometheus",
    "--telemetry-statsd-address",
    "--telemetry-statsite-address",
}


def _parameter_name(key_name: str) -> str:
    return key_name.replace(".", "_")


def _option(name: str, key: AgentKey) -> click.Option:
    """The flag for a key of the config. As in Go, it takes one dash or two."""
    flag = flag_of(name)
    shown_default = f"  [default: {key.default}]" if key.default else ""
    boolean: dict[str, Any] = {}
    if key.read is values.boolean:
        boolean = {"is_flag": False, "flag_value": "true", "metavar": "[true|false]"}
    return click.Option(
        [flag, f"-{flag}", _parameter_name(name)],
        multiple=name == "nomad.namespace",
        hidden=bool(key.unused),
        help=key.meaning + shown_default,
        **boolean,
    )


@click.command(
    cls=Command,
    params=[
        click.Option(["-config", "--config"], multiple=True, help="A file, or a folder of them. It repeats."),
        *(_option(name, key) for name, key in KEYS.items()),
        *(flag for flag in SERVER_FLAGS if flag.opts[0] not in _REPLACED_FLAGS),
    ],
    context_settings={"help_option_names": ["-h", "-help", "--help"]},
    examples=["sherpa agent -config autoscaler.hcl", "sherpa agent -config autoscaler.hcl --dry-run --ui"],
)
def agent(config: tuple[str, ...], **flags: Any) -> None:
    """Run in place of `nomad-autoscaler agent`, with its flags and config files.

    It reads jobs' scaling blocks and policy files. The flags with one dash are nomad-autoscaler's.
    """
    from sherpa_py.cli.settings import read_settings
    from sherpa_py.compat.nomad_autoscaler.config_files import load_config

    overrides = {}
    for name in KEYS:
        if typed := flags.pop(_parameter_name(name)):
            overrides[name] = typed
    settings = read_settings(flags, os.environ, load_config(config, overrides, as_agent=True))
    default_file = None if flags["storage_path"] else settings.storage.file
    if default_file and not _can_be_written(Path(default_file)):
        _serve_with_a_temporary_file(settings)
    else:
        serve(settings)


def _can_be_written(file: Path) -> bool:
    """Whether the file is writable or, if it doesn't exist, the nearest folder above it that does."""
    nearest = next(path for path in (file, *file.parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK)


def _serve_with_a_temporary_file(settings: "Settings") -> None:
    """nomad-autoscaler writes no file, so its user may have nowhere to put one."""
    warning = (
        f"can't write {settings.storage.file}, so events are not kept, and pauses are refused; "
        "set --storage-path"
    )
    with tempfile.TemporaryDirectory(prefix="sherpa-") as folder:
        storage = replace(settings.storage, file=str(Path(folder, "sherpa.db")), file_is_temporary=True)
        serve(replace(settings, storage=storage), [warning])
