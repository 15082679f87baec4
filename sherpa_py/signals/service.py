"""What a driver provides: a `Service`, which an `apm` block describes, and the `Source` that reads it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.query_cache import QueryCache, Reply, Terms
from sherpa_py.support.endpoint import SettingError

Count = Callable[[bool], None]  # is told of each query whether it worked


class NoHostError(SettingError):
    """An address names no host, as a template renders it while the service is not registered."""


@dataclass(frozen=True)
class Service(ABC):
    """One server that answers queries. Making one checks the settings, and calls nothing."""

    terms: Terms

    advice: ClassVar[str]  # for a query that gives no number
    scrapes: ClassVar[bool] = False  # it has targets, which a careful reading looks at

    @staticmethod
    def objection(query: str) -> str | None:
        """Says why a query must not be sent, or returns None if it may. It needs no extra."""
        return None

    @staticmethod
    def misses_work_in_progress(query: str) -> str | None:
        """If the query counts a queue without the work that was taken from it, says how to add that."""
        return None

    @property
    @abstractmethod
    def shown(self) -> str:
        """Its address, without credentials."""

    @abstractmethod
    def open(self, interval: float, count: Count) -> "Source[Any]":
        """Makes its source, which connects only once it is asked something."""


ServiceT = TypeVar("ServiceT", bound=Service)


class Source(QueryCache, ABC, Generic[ServiceT]):
    """Sends queries to a service. `QueryCache` shares their answers, and cancels a call that is too slow."""

    def __init__(self, service: ServiceT, interval: float, count: Count = lambda worked: None) -> None:
        super().__init__(self._ask_if_allowed, service.terms, interval, count)
        self.service = service

    @abstractmethod
    async def ask(self, signal: Signal) -> Reply:
        """Sends one query. Whatever goes wrong is an `Unknown` with the cause, and with no secret."""

    @abstractmethod
    async def probe(self) -> Unknown | None:
        """Says why the service can't be used, whatever data it holds. The caller limits the time."""

    async def _ask_if_allowed(self, signal: Signal) -> Reply:
        objection = self.service.objection(signal.query)
        if objection:
            return Unknown(objection)
        return await self.ask(signal)
