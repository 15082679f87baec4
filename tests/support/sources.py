"""Reads signals through the sources that a config describes."""

from contextlib import AsyncExitStack

from sherpa_py.cli.settings import read_settings
from sherpa_py.compat.nomad_autoscaler.config_files import config_in
from sherpa_py.signals.plugins import plugin_sources
from sherpa_py.signals.sources import open_source, read_all, services
from sherpa_py.support.endpoint import Endpoint

NO_FLAGS = read_settings({}, {}).prometheus


def config_of(text):
    return config_in(text.encode(), "agent.hcl")


def apm(driver, label=None, **config):
    settings = "".join(f'    "{name}" = "{value}"\n' for name, value in config.items())
    return f'apm "{label or driver}" {{\n  driver = "{driver}"\n  config = {{\n{settings}  }}\n}}\n'


async def read(text, *signals, environ=None):
    """One after the other."""
    config = config_of(text)
    async with AsyncExitStack() as stack:
        sources = plugin_sources(config, Endpoint("http://127.0.0.1:1"), 1)
        for source in sources.values():
            stack.push_async_callback(source.close)
        for label, service in services(config, NO_FLAGS, environ or {}).items():
            sources[label] = open_source(service, 1)
            stack.push_async_callback(sources[label].close)
        return [(await read_all(sources, [signal]))[signal] for signal in signals]
