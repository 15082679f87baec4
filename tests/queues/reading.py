"""Asks a source directly, past the answers that it shares."""

from contextlib import asynccontextmanager

from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.sources import open_source, services
from tests.support.sources import NO_FLAGS, apm, config_of


@asynccontextmanager
async def opened(driver, environ=None, **config):
    service = services(config_of(apm(driver, **config)), NO_FLAGS, environ or {})[driver]
    source = open_source(service, 1)
    try:
        yield source
    finally:
        await source.close()


async def answer(source, query, **signal):
    objection = source.service.objection(query)
    assert objection is None, objection
    return await source.ask(Signal("", query, **signal))


async def answer_of(driver, query, environ=None, **config):
    async with opened(driver, environ, **config) as source:
        return await answer(source, query)
