"""Checks of nomad-autoscaler's config files, for `validate` and `doctor`."""

import re
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress

from sherpa_py.cluster.inbox import Inbox
from sherpa_py.compat.nomad_autoscaler.config import AgentConfig
from sherpa_py.compat.nomad_autoscaler.config_files import LABELLED, TOP_LEVEL, config_in
from sherpa_py.compat.nomad_autoscaler.lock import UNNAMED, Lock, LockLease
from sherpa_py.compat.nomad_autoscaler.plugin_host import missing
from sherpa_py.control.policy_dir import PolicyDir
from sherpa_py.doctor.result import FAULT, OK, WARNING, Result, permission
from sherpa_py.kinds.pool.live.providers.listed import PROVIDERS
from sherpa_py.nomad.settings import checked_nomad
from sherpa_py.policy.autoscaler.model import NOMAD_APM, NOMAD_TARGET
from sherpa_py.policy.autoscaler.strategies import BUILT_IN
from sherpa_py.policy.resolver import PolicySource
from sherpa_py.settings.agent import nomad_options
from sherpa_py.settings.model import Settings
from sherpa_py.signals.drivers import DRIVERS, driver_of
from sherpa_py.signals.sources import service, unread_keys
from sherpa_py.store.backend import StoreError
from sherpa_py.support.endpoint import NotYetError, SettingError
from sherpa_py.support.faults import Faults
from sherpa_py.support.files import decoded
from sherpa_py.support.hcl import read_blocks
from sherpa_py.support.text import quoted

# `validate` may run far from the agent, whose variables and files it then can't see.
_AS_IF_SET = {"DD_API_KEY": "set", "DD_APP_KEY": "set"}
# Names at the top of a file that show it to be a job or a policy.
_NAMES_IN_POLICIES = {"job", "taskgroups", "scaling", "defaults", "max", "min", "check"}


def is_agent_config(data: bytes, file: str) -> bool:
    """Tells an agent's config from a job or a policy. Raises ValueError if the file is not text."""
    try:
        whole = read_blocks(data, file, LABELLED)
        names = {*whole.settings, *(block.kind for block in whole.blocks)}
    except ValueError:
        # A broken one must be told apart too, or it would be sent to Nomad as a job, secrets and all.
        names = set(re.findall(r'(?m)^[ \t{]*"?(\w+)"?[ \t]*[{=":]', decoded(data)))
    if any(name.lower() in _NAMES_IN_POLICIES for name in names):
        return False
    return bool(names & TOP_LEVEL)


def check_agent_config(data: bytes, file: str) -> list[str]:
    """Checks one file, and calls no service. Returns the warnings, or raises ValueError with every fault."""
    faults = Faults()
    config = config_in(data, file, faults)
    with faults.noted(SettingError), suppress(NotYetError):
        checked_nomad(nomad_options(config, {}))
    for block in config.apms.values():
        driver = driver_of(config, block)
        if driver:
            with faults.noted(SettingError), suppress(NotYetError):
                service(block, driver, _AS_IF_SET)
    faults.raise_any()
    return [*config.warnings, *unread_keys(config), *_missing_plugins(config)]


def _missing_plugins(config: AgentConfig) -> Iterator[str]:
    """A warning for each driver that is neither part of Sherpa nor a program in the plugins' folder."""
    ours = {"apm": (*DRIVERS, NOMAD_APM), "target": (*PROVIDERS, NOMAD_TARGET), "strategy": tuple(BUILT_IN)}
    for kind, blocks in config.plugins.items():
        for block in blocks.values():
            if block.driver in ours[kind]:
                continue
            if why := missing(config, block):
                yield f"{block.place} names the plugin {quoted(block.driver)}, which {why}"


def check_config(config: AgentConfig) -> Iterator[Result]:
    """Says for which command the config is checked, and what in it has no effect."""
    if config.paths:
        role = "`sherpa agent`" if config.as_agent else "`sherpa server`"
        other = (
            "`sherpa server`, add --agent=false" if config.as_agent else "`sherpa agent`, add --agent=true"
        )
        checked = f"it can be read, and is checked as {role} would run it"
        yield Result(OK, "Config", f"{checked}; to check it for {other}")
    for warning in (*config.warnings, *unread_keys(config)):
        yield Result(WARNING, "Config", warning, "Remove it, unless nomad-autoscaler reads this file too.")
    for warning in _missing_plugins(config):
        yield Result(WARNING, "Config", warning, "Until then, no policy that uses it can act.")


async def check_policy_dir(settings: Settings) -> tuple[list[Result], list[PolicySource]]:
    """Loads the policy folder. Returns its faults, and the sources of policies that come with it."""
    policies = settings.policies
    reads_own_keys = policies.from_meta or settings.config.as_agent
    dialect = settings.config.dialect
    folder = PolicyDir(policies.folder, dialect, policies.from_scaling_blocks, Inbox(), reads_own_keys)
    await folder.load()
    fix = "Correct it and save the file."
    return [Result(FAULT, "Policy files", problem, fix) for problem in folder.files.problems], folder.sources


async def check_lock(lock: Lock | None, shared_store: bool) -> list[Result]:
    """Checks that the token may take nomad-autoscaler's lock, if the config asks for one."""
    if not lock:
        return []
    subject = "High availability"
    try:
        async with AsyncExitStack() as stack:
            allowed = await LockLease(lock, UNNAMED, stack).may_write()
    except StoreError as error:
        return [Result(FAULT, subject, str(error), "Check Nomad's address.")]
    results = [permission(subject, f"take the lock {lock.path}", allowed, f"Give it {lock.rule}.")]
    if not shared_store:
        finding = "node pools' records stay in this agent's own file, and pauses and pins are refused"
        results.append(Result(WARNING, subject, finding, "Give every agent --storage-nomad-enabled."))
    return results
