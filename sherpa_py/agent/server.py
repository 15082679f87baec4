"""The agent is the same server. Here its config becomes that server's flags and variables."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from sherpa_py.agent.config import AgentConfig
from sherpa_py.agent.keys import KEYS, LEVELS
from sherpa_py.support.endpoint import SettingError, variable_of
from sherpa_py.support.hcl import as_text


def server_flags(config: AgentConfig, own: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    """`own` are the flags that only Sherpa has."""
    flags = {
        key.becomes[2:].replace("-", "_"): config[name]
        for name, key in KEYS.items()
        if key.becomes.startswith("--")
    }
    return {
        **own,
        **flags,
        "log_level": LEVELS.get(config["log_level"].lower(), "info"),
        "log_format": "json" if config["log_json"] else "human",
        "autoscaler_evaluation_interval": config["policy.default_evaluation_interval"],
        "policy_engine_api_enabled": False,
        "policy_engine_nomad_meta_enabled": False,
        "policy_engine_nomad_scaling_enabled": not config["policy.source_disable_nomad"],
        "policy_dir": policy_dir(config),
        "storage_path": own["storage_path"] or _state_file(config, environ),
    }


def policy_dir(config: AgentConfig) -> str | None:
    return None if config["policy.source_disable_file"] else config["policy.dir"]


def variables(config: AgentConfig, environ: Mapping[str, str]) -> dict[str, str]:
    """Nomad's own variables fill the gaps in the `nomad` block."""
    given = {KEYS[name].becomes: as_text(value) for name, value in config.given.items()}
    return {**environ, **{name: value for name, value in given.items() if name.startswith("NOMAD_")}}


def _state_file(config: AgentConfig, environ: Mapping[str, str]) -> str | None:
    """Agents on one host differ in their ports. A task may have no home, and its port changes."""
    if environ.get("STATE_DIRECTORY"):
        return None
    if allocation := environ.get("NOMAD_ALLOC_DIR"):
        return str(Path(allocation, "data", "sherpa.db"))
    return str(Path(platformdirs.user_state_dir("sherpa"), f"agent-{config['http.bind_port']}.db"))


def can_be_made(file: str) -> bool:
    nearest = next(path for path in (Path(file), *Path(file).parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK)


@contextmanager
def in_its_words(config: AgentConfig) -> Iterator[None]:
    """An error names the config's setting, and not the flag or variable that it became."""
    try:
        yield
    except SettingError as error:
        message = str(error)
        for name, key in KEYS.items():
            place = config.places.get(name, name if key.becomes.startswith("--") else "")
            if key.becomes and place and config.as_agent:
                ours = rf"{key.becomes}\b( \({variable_of(key.becomes[2:])}\))?"
                message = re.sub(ours, place.replace("\\", r"\\"), message)
        raise type(error)(message) from None
