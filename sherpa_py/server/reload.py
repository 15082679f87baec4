"""Reads tokens and certificates again when their files change, and on SIGHUP."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import structlog

from sherpa_py.support import renewal
from sherpa_py.support.endpoint import SettingError
from sherpa_py.support.renewal import Renewed
from sherpa_py.support.tasks import in_thread, wait_for

log = structlog.get_logger()

LOOK_EVERY = 5
# Half a token looks like a whole one, and a key may follow its certificate, so a writer gets time to finish.
SETTLES_IN = 0.5


def hangups() -> asyncio.Event:
    """Returns an event that SIGHUP sets from now on."""
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    return hangup


async def keep_fresh(hangup: asyncio.Event, *reloads: Callable[[], Awaitable[None]]) -> None:
    """Follows the files of tokens and certificates, for good. At each SIGHUP it also runs the `reloads`."""
    for caution in renewal.cautions():
        log.warning(caution)
    while True:
        told = await wait_for(hangup, LOOK_EVERY)
        if told:
            hangup.clear()
            log.info("reloading")
        if values := [value for value in renewal.in_use if value.paths]:
            await in_thread(partial(look_again, values, told))  # a network file system may hang
        if told:
            for reload in reloads:
                await reload()


def look_again(values: Sequence[Renewed[Any]], told: bool = False) -> None:
    """Reads again the values whose files have changed or failed, or all of them if `told` to by SIGHUP."""
    stamps = {value: value.stamp() for value in values}

    def is_due(value: Renewed[Any]) -> bool:
        return told or value.failing or stamps[value] != value.seen

    due = list(filter(is_due, values))
    if due:
        time.sleep(SETTLES_IN)
    for value in due:
        if value.stamp() != stamps[value]:
            continue  # It is still being written.
        value.seen = stamps[value]
        _renew(value, told)


def _renew(value: Renewed[Any], told: bool) -> None:
    """A value that can't be read stays as it was. That is logged once, and again at each SIGHUP."""
    try:
        value.renew()
    except (SettingError, OSError) as error:
        if told or not value.failing:
            log.warning("can't read a setting again; keeping it", setting=value.name, error=str(error))
        value.failing = True
    else:
        value.failing = False
        log.info("read a setting again", setting=value.name)
