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
    """From now on, SIGHUP sets this."""
    hangup = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    return hangup


async def keep_fresh(hangup: asyncio.Event, *reloads: Callable[[], Awaitable[None]]) -> None:
    """`reloads` also run at each SIGHUP."""
    for caution in renewal.cautions():
        log.warning(caution)
    while True:
        if told := await wait_for(hangup, LOOK_EVERY):
            hangup.clear()
            log.info("reloading")
        if values := [value for value in renewal.in_use if value.paths]:
            await in_thread(partial(look_again, values, told))  # a network file system may hang
        for reload in reloads if told else ():
            await reload()


def look_again(values: Sequence[Renewed[Any]], told: bool = False) -> None:
    stamps = {value: value.stamp() for value in values}
    due = [value for value in values if told or value.failing or stamps[value] != value.seen]
    if due:
        time.sleep(SETTLES_IN)
    for value in due:
        if value.stamp() != stamps[value]:
            continue
        value.seen = stamps[value]
        try:
            value.renew()
        except (SettingError, OSError) as error:
            if told or not value.failing:
                log.warning("can't read a setting again; keeping it", setting=value.name, error=str(error))
            value.failing = True
        else:
            value.failing = False
            log.info("read a setting again", setting=value.name)
