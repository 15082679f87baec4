"""A source of present figures whose reading needs an extra's library, which is loaded on first use."""

import asyncio
from importlib import import_module
from typing import Protocol

from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.present import refusal_of_offset
from sherpa_py.signals.query_cache import Reply
from sherpa_py.signals.service import Count, Service, Source
from sherpa_py.support.text import scrubbed


class Reader(Protocol):
    async def read(self, signal: Signal) -> Reply: ...

    async def probe(self) -> Unknown | None: ...

    async def close(self) -> None: ...


class LazySource(Source[Service]):
    """Leaves the reading to a module of this package, whose `READER` makes a `Reader` of the service."""

    def __init__(self, service: Service, interval: float, count: Count, module_name: str) -> None:
        super().__init__(service, interval, count)
        self._module_name = f"{__package__}.{module_name}"
        self._reader: Reader | None = None

    async def ask(self, signal: Signal) -> Reply:
        refusal = refusal_of_offset(signal, self.service.terms.name)
        if refusal:
            return refusal
        reader = await self._loaded()
        if isinstance(reader, Unknown):
            return reader
        return await reader.read(signal)

    async def probe(self) -> Unknown | None:
        reader = await self._loaded()
        if isinstance(reader, Unknown):
            return reader
        return await reader.probe()

    async def close(self) -> None:
        await super().close()
        if self._reader:
            await self._reader.close()

    async def _loaded(self) -> Reader | Unknown:
        if self._reader:
            return self._reader
        try:
            # In a thread, since a library takes long enough to load that it would stall every group.
            module = await asyncio.to_thread(import_module, self._module_name)
        except ImportError as error:
            return Unknown(
                f"the library for {self.service.terms.name} won't load: {scrubbed([], str(error))}"
            )
        # Another query may have made the reader meanwhile.
        reader: Reader = self._reader or module.READER(self.service)
        self._reader = reader
        return reader
