"""The providers that exist. None starts a program or imports its library before its first call."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from sherpa_py.compat.nomad_autoscaler.config import AgentConfig, Plugin
from sherpa_py.compat.nomad_autoscaler.plugin_host import PluginHost
from sherpa_py.kinds.pool.live.providers.aws import AwsProvider
from sherpa_py.kinds.pool.live.providers.command import CommandProvider
from sherpa_py.kinds.pool.live.providers.plugin import PluginProvider
from sherpa_py.kinds.providers import Provider, Providers
from sherpa_py.policy.autoscaler.model import NOMAD_TARGET
from sherpa_py.support.endpoint import Endpoint

PROVIDERS: dict[str, Callable[[Plugin], Provider]] = {
    "command": lambda block: CommandProvider(),
    "aws-asg": AwsProvider,
}


def open_providers(config: AgentConfig, nomad: Endpoint, stack: AsyncExitStack) -> Providers:
    """`command` needs no `target` block. A driver that is not listed is an external plugin."""
    providers = {}
    for label, block in {"command": Plugin("command", "command"), **config.targets}.items():
        if block.driver == NOMAD_TARGET:
            continue  # That target scales task groups.
        if block.driver in PROVIDERS:
            provider = PROVIDERS[block.driver](block)
        else:
            provider = PluginProvider(PluginHost(config, "target", block, nomad))
        stack.push_async_callback(provider.close)
        providers[label] = provider
    return providers
