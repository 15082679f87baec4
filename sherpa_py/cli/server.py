"""`sherpa server`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import EXIT_NOT_YET, GLOBAL_OPTIONS, Command, Failure
from sherpa_py.cli.flags import SERVER_FLAGS
from sherpa_py.cli.gateway_flags import GATEWAY_FLAGS
from sherpa_py.support.endpoint import NotYetError, variable_of
from sherpa_py.support.text import did_you_mean

if TYPE_CHECKING:
    from sherpa_py.settings.model import Settings

_KNOWN_VARIABLES = {
    *(str(option.envvar) for option in (*SERVER_FLAGS, *GATEWAY_FLAGS)),
    *map(variable_of, (*GLOBAL_OPTIONS, "api-token", "metric-provider-prometheus-token")),
}


class _TryAgain(Failure):
    """The start failed, and a later one may work."""

    exit_code = EXIT_NOT_YET


@click.command(
    cls=Command,
    params=list(SERVER_FLAGS),
    examples=["sherpa server --ui", "sherpa server --storage-consul-enabled", "sherpa server --dry-run"],
)
def server(**flags: Any) -> None:
    """Run the autoscaler.

    It finds Nomad and Consul through their own variables, such as NOMAD_ADDR and CONSUL_HTTP_ADDR.
    """
    from sherpa_py.cli.settings import read_settings

    with exit_to_try_again():
        settings = read_settings(flags, os.environ)
    serve(settings)


def serve(settings: "Settings", warnings: Sequence[str] = ()) -> None:
    """Runs the daemon until it is told to stop. It logs the `warnings` once its settings have passed."""
    # Imported here, so that `sherpa --help` and shell completion stay quick.
    import structlog

    from sherpa_py.server.logs import configure_logs
    from sherpa_py.server.run import run
    from sherpa_py.server.settings import server_settings

    stderr = configure_logs(settings.logs)
    with exit_to_try_again():
        checked = server_settings(settings)
        for warning in (*warnings, *_unknown_variables(settings.environ)):
            structlog.get_logger().warning(warning)
        run(checked, stderr)


@contextmanager
def exit_to_try_again() -> Iterator[None]:
    """Gives a file or port that is not ready the exit code on which a supervisor starts Sherpa again."""
    try:
        yield
    except NotYetError as error:
        raise _TryAgain(str(error)) from None


def _unknown_variables(environ: Mapping[str, str]) -> list[str]:
    """A warning for each variable that looks like one of Sherpa's, and is none."""
    names = sorted(name for name in environ.keys() - _KNOWN_VARIABLES if name.startswith("SHERPA_"))
    return [f"{name} is not a setting{did_you_mean(name, _KNOWN_VARIABLES)}" for name in names]
