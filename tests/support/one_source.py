"""One driver's source, kept open so that a test can ask it again after something has changed."""

import asyncio
from contextlib import asynccontextmanager

from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.server.reload import look_again
from sherpa_py.signals.sources import open_source, services
from sherpa_py.support import renewal
from tests.support.sources import NO_FLAGS, apm, config_of


def service_of(driver, config, environ=None):
    return services(config_of(apm(driver, **config)), NO_FLAGS, environ or {})[driver]


class AskedSource:
    def __init__(self, source):
        self.source = source

    async def __call__(self, query, **signal):
        """The answer, or the cause if that is unknown. No answer is kept for the next call."""
        answer = await self.source.read(Signal("", query, **signal))
        await asyncio.sleep(0.002)
        return answer.cause if isinstance(answer, Unknown) else answer

    async def until(self, query, expected):
        """Waits for a number, or for a part of a cause. Returns the answers before it."""
        earlier = []
        try:
            async with asyncio.timeout(90):
                while True:
                    answer = await self(query)
                    if answer == expected or (isinstance(expected, str) and expected in str(answer)):
                        return earlier
                    earlier.append(answer)
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise AssertionError(f"waited for {expected!r}, and got {earlier[-1:]}") from None


@asynccontextmanager
async def asking(driver, config, environ=None):
    source = open_source(service_of(driver, config, environ), 0.001)
    try:
        yield AskedSource(source)
    finally:
        await source.close()


async def ask_once(driver, config, query, environ=None, **signal):
    async with asking(driver, config, environ) as ask:
        return await ask(query, **signal)


def follow_files(folder):
    """Does for the files in a folder what a server does every few seconds."""
    look_again([value for value in renewal.in_use if any(str(folder) in path for path in value.paths)], True)
