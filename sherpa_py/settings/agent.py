"""The agent is the same server. Here nomad-autoscaler's config decides that server's settings."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.compat.nomad_autoscaler.keys import KEYS, LEVELS
from sherpa_py.settings.model import Named, NomadOptions, Settings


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
            from_scaling_blocks=not config["policy.source_disable_nomad"],
            folder=policy_dir(config),
        ),
        scaling=replace(settings.scaling, interval=config["policy.default_evaluation_interval"]),
        api=replace(
            settings.api,
            bind_address=Named(config.name_of("http.bind_address"), config["http.bind_address"]),
            bind_port=Named(config.name_of("http.bind_port"), config["http.bind_port"]),
            debug=config["enable_debug"],
        ),
        telemetry=replace(
            settings.telemetry,
            statsd=config.setting("telemetry.statsd_address"),
            statsite=config.setting("telemetry.statsite_address"),
        ),
        logs=replace(
            settings.logs,
            level=LEVELS.get(config["log_level"].lower(), "info"),
            format="json" if config["log_json"] else "human",
            source_lines=config["log_include_location"],
        ),
    )


def nomad_options(config: AgentConfig, environ: Mapping[str, str]) -> NomadOptions:
    """The config's `nomad` block, with Nomad's own variables for what it leaves out."""
    keys = [key for key in config.given if KEYS[key].variable]
    in_block = {key.removeprefix("nomad."): config.setting(key) for key in keys}
    return replace(NomadOptions.from_variables(environ), **in_block)


def policy_dir(config: AgentConfig) -> str | None:
    """The folder of policy files, unless that source is switched off."""
    return None if config["policy.source_disable_file"] else config["policy.dir"]


def _state_file(settings: Settings) -> str | None:
    """The SQLite file of an agent that was given none. None leaves it where a server's would be."""
    if settings.environ.get("STATE_DIRECTORY"):
        return None
    # A task may have no home folder, and its port changes.
    if allocation_dir := settings.environ.get("NOMAD_ALLOC_DIR"):
        return str(Path(allocation_dir, "data", "sherpa.db"))
    # Agents on one host differ in their ports.
    port = settings.config["http.bind_port"]
    return str(Path(platformdirs.user_state_dir("sherpa"), f"agent-{port}.db"))
