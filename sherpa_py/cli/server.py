"""`sherpa server`."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from sherpa_py.cli.base import EXIT_NOT_YET, GLOBAL_OPTIONS, Command, Failure
from sherpa_py.cli.flags import SERVER_FLAGS
from sherpa_py.support.endpoint import NotYetError, variable_of
from sherpa_py.support.text import did_you_mean

if TYPE_CHECKING:
    from sherpa_py.agent.config import AgentConfig

_KNOWN_VARIABLES = {
    *(str(option.envvar) for option in SERVER_FLAGS),
    *map(variable_of, (*GLOBAL_OPTIONS, "api-token", "metric-provider-prometheus-token")),
}


class _TryAgain(Failure):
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
    serve(flags, os.environ)


def serve(
    flags: Mapping[str, Any],
    environ: Mapping[str, str],
    config: "AgentConfig | None" = None,
    warnings: Sequence[str] = (),
) -> None:
    # Imported here, so that `sherpa --help` and shell completion stay quick.
    import structlog

    from sherpa_py.agent.config import load_config
    from sherpa_py.agent.server import in_its_words
    from sherpa_py.server.logs import configure_logs
    from sherpa_py.server.run import run
    from sherpa_py.server.settings import server_settings

    stderr = configure_logs(
        flags["log_level"], flags["log_format"], flags["log_use_color"], flags["log_enable_dev"]
    )
    try:
        with in_its_words(config := config or load_config(flags["config"])):
            settings = server_settings(flags, environ, config)
            for warning in (*warnings, *_strays()):
                structlog.get_logger().warning(warning)
            run(settings, environ, stderr)
    except NotYetError as error:
        raise _TryAgain(str(error)) from None


def _strays() -> list[str]:
    names = sorted(n for n in os.environ.keys() - _KNOWN_VARIABLES if n.startswith("SHERPA_"))
    return [f"{name} is not a setting{did_you_mean(name, _KNOWN_VARIABLES)}" for name in names]
