"""The agent is the same server. Here nomad-autoscaler's config decides that server's settings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.settings.model import NomadOptions, Settings


def as_agent(settings: Settings) -> Settings:
    """Lays the config over the settings. What only Sherpa has a flag for stays as it is."""
    config = settings.config
    return replace(
        settings,
        nomad=nomad_options(config, settings.environ),
        storage=replace(settings.storage, file=settings.storage.file or _state_file(settings)),
        policies=replace(
            settings.policies,
            from_api=False,
            from_meta=False,
            from_scaling_blocks=config.reads_scaling_blocks,
            folder=config.policy_folder,
        ),
        scaling=replace(settings.scaling, interval=config.default_evaluation_interval),
        sizes=replace(settings.sizes, enabled=False),  # Its token may not even list the jobs.
        api=replace(
            settings.api,
            bind_address=config.bind_address,
            bind_port=config.bind_port,
            debug=config.enable_debug,
        ),
        telemetry=replace(settings.telemetry, statsd=config.statsd_address, statsite=config.statsite_address),
        logs=replace(
            settings.logs,
            level=config.log_level,
            format="json" if config.log_json else "human",
            source_lines=config.log_include_location,
        ),
    )


def nomad_options(config: AgentConfig, environ: Mapping[str, str]) -> NomadOptions:
    """The config's `nomad` block, with Nomad's own variables for what it leaves out."""
    return replace(NomadOptions.from_variables(environ), **config.nomad)


def _state_file(settings: Settings) -> str | None:
    """The SQLite file of an agent that was given none. None leaves it where a server's would be."""
    if settings.environ.get("STATE_DIRECTORY"):
        return None
    # A task may have no home folder, and its port changes.
    allocation_dir = settings.environ.get("NOMAD_ALLOC_DIR")
    if allocation_dir:
        return str(Path(allocation_dir, "data", "sherpa.db"))
    # Agents on one host differ in their ports.
    port = settings.config.bind_port.value
    return str(Path(platformdirs.user_state_dir("sherpa"), f"agent-{port}.db"))
