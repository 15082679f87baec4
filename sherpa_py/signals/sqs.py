"""An SQS queue's visible messages and those in flight. Delayed ones are not work yet.

A query gives a queue's name, URL or ARN. Of a URL only the account and the name are used, and the call goes
to the operator's endpoint. A queue of that name there may be another one, so a URL or an ARN that points
elsewhere is unknown.
"""

import asyncio
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals.access import TLS_KEYS, refuse_unused_tls, tls_of
from sherpa_py.signals.present import bare, present, refusal_of_offset
from sherpa_py.signals.query_cache import Reply, Terms
from sherpa_py.signals.remote import located
from sherpa_py.signals.service import Count, Service, Source
from sherpa_py.support.aws import AWS_KEYS, Patience, aws_client
from sherpa_py.support.children import without_secrets
from sherpa_py.support.endpoint import SettingError, flag
from sherpa_py.support.tasks import in_thread
from sherpa_py.support.text import quoted

T = TypeVar("T")

KEYS = (*AWS_KEYS, "address", *TLS_KEYS)
CONNECTIONS = 10  # as many as boto3 keeps open
PATIENCE = Patience(connect_timeout=2, read_timeout=4, attempts=2)
RENEW_AFTER = 2  # seconds before a client that fails is made again
# A denial is mostly of one job's queue, and a new client costs every other queue a call.
RENEW_AFTER_A_DENIAL = 300

_NAME = r"(?P<name>[\w-]{1,80}(\.fifo)?)"
_FORMS = (
    _NAME,
    rf"arn:aws[a-z-]*:sqs:(?P<region>[a-z0-9-]{{1,40}}):(?P<account>\d{{12}}):{_NAME}",
    rf"https?://(?P<host>[\w.-]{{1,253}}(:\d{{1,5}})?)/(?P<account>\d{{12}})/{_NAME}/?",
)
_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")
_REGION_IN_A_HOST = re.compile(r"(?:^|\.)([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")
_FIGURES = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
_MISSING = ("AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist")
_DENIED = ("AccessDenied", "AccessDeniedException")


class _SqsQueue(NamedTuple):
    name: str
    account: str = ""
    region: str = ""
    host: str = ""  # unless it is one of AWS's own


def _queue_in(query: str) -> _SqsQueue | None:
    matches = (re.fullmatch(form, bare(query), re.ASCII) for form in _FORMS)
    found = next(filter(None, matches), None)
    if not found:
        return None
    queue = _SqsQueue(**found.groupdict())
    host = queue.host.lower()
    if not host.removesuffix(":443").endswith(_AWS_DOMAINS):
        return queue._replace(host=host)
    region = _REGION_IN_A_HOST.search(host)
    # Only the oldest region has a host without its name.
    return queue._replace(host="", region=region[1] if region else "us-east-1")


@dataclass(frozen=True)
class Sqs(Service):
    config: Mapping[str, str] = field(repr=False)
    address: str | None = None  # if it is not left to boto3
    verify: str | bool | None = None  # a CA's file, False, or None for boto3's own
    identity: tuple[str, str] | None = None

    advice = "Check the queue's name, aws_region, and the rights sqs:GetQueueUrl and sqs:GetQueueAttributes."

    @staticmethod
    def objection(query: str) -> str | None:
        if _queue_in(query):
            return None
        return "the query is not an SQS queue's name, URL or ARN; write one of those, and nothing else"

    @property
    def shown(self) -> str:
        return self.address or "AWS"

    def open(self, interval: float, count: Count) -> "SqsSource":
        return SqsSource(self, interval, count)


class SqsSource(Source[Sqs]):
    """Calls boto3 in threads. Its methods that take a client run there."""

    def __init__(self, service: Sqs, interval: float, count: Count) -> None:
        super().__init__(service, interval, count)
        self._threads = asyncio.Semaphore(CONNECTIONS)
        self._calls: set[asyncio.Task[Any]] = set()
        self._making = threading.Lock()
        self._client: Any = None
        self._client_made_at = 0.0
        self._client_lifetime = inf  # in seconds; a failure shortens it
        self._urls: dict[_SqsQueue, str] = {}

    async def close(self) -> None:
        await super().close()
        for call in self._calls:
            call.cancel()
        if self._client:
            self._client.close()

    async def ask(self, signal: Signal) -> Reply:
        refusal = refusal_of_offset(signal, self.service.terms.name)
        if refusal:
            return refusal
        queue = _queue_in(signal.query)
        assert queue
        length = await self._call(partial(self._length, queue))
        return length if isinstance(length, Unknown) else present(signal, length)

    async def probe(self) -> Unknown | None:
        return await self._call(_log_in)

    async def _call(self, work: Callable[[Any], T]) -> T | Unknown:
        """A thread can't be cancelled, so it keeps its place among the connections until it ends."""
        await self._threads.acquire()
        call = asyncio.create_task(in_thread(partial(self._with_client, work)))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        call.add_done_callback(lambda _: self._threads.release())
        return await asyncio.shield(call)

    def _with_client(self, work: Callable[[Any], T]) -> T | Unknown:
        try:
            return work(self._current_client())
        except Exception as error:  # botocore's errors, its parser's and its transport's share no base
            lifetime = RENEW_AFTER_A_DENIAL if _code_of(error) in _DENIED else RENEW_AFTER
            self._client_lifetime = min(self._client_lifetime, lifetime)
            return Unknown(self._cause_of(error))

    def _current_client(self) -> Any:
        """boto3 reads its files once, so only a new client finds credentials that were renewed there."""
        service = self.service
        with self._making:
            is_due = time.monotonic() > self._client_made_at + self._client_lifetime
            if self._client and not is_due:
                return self._client
            if self._client:
                self._client.close()
            options = {"endpoint_url": service.address, "verify": service.verify}
            self._client = aws_client("sqs", service.config, PATIENCE, service.identity, **options)
            self._client_made_at = time.monotonic()
            self._client_lifetime = inf
            self._urls = {}  # Other credentials may be of another account.
            return self._client

    def _length(self, queue: _SqsQueue, client: Any) -> int | Unknown:
        name = self.service.terms.name
        region = client.meta.region_name
        if queue.region not in ("", region):
            return Unknown(f"the queue is in {queue.region}, and {name} reads {region}; set aws_region")
        if queue.host not in ("", urlsplit(client.meta.endpoint_url).netloc.lower()):
            return Unknown(f"the queue's URL is of another host than {name}; write the queue's name")
        try:
            reply = client.get_queue_attributes(QueueUrl=self._url(queue, client), AttributeNames=_FIGURES)
        except client.exceptions.ClientError as error:
            if _code_of(error) in _MISSING:
                return Unknown(f"{name} has no queue {quoted(queue.name)} in {region} that Sherpa may see")
            raise
        figures = [reply.get("Attributes", {}).get(figure, "") for figure in _FIGURES]
        if not all(figure.isdecimal() for figure in figures):
            return Unknown(f"{name} answered without the queue's figures")
        return sum(map(int, figures))

    def _url(self, queue: _SqsQueue, client: Any) -> str:
        """A queue's URL is kept, since AWS charges for each call."""
        urls = self._urls
        if queue not in urls:
            owner = {"QueueOwnerAWSAccountId": queue.account} if queue.account else {}
            urls[queue] = client.get_queue_url(QueueName=queue.name, **owner)["QueueUrl"]
        return urls[queue]

    def _cause_of(self, error: Exception) -> str:
        """AWS's own message is left out. That for a wrong signature repeats the session token."""
        from botocore import exceptions

        name = self.service.terms.name
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            hint = "; check its credentials and their rights" if status < 500 else ""
            return f"{name} answered {status} {quoted(_code_of(error))}{hint}"
        if isinstance(error, exceptions.NoCredentialsError):
            return f"{name} has no credentials; give Sherpa a role, or set aws_access_key_id and its secret"
        if isinstance(error, exceptions.ReadTimeoutError):
            return f"{name} gave no answer within {PATIENCE.read_timeout:g} s"
        if isinstance(error, exceptions.ConnectionError | exceptions.ConnectionClosedError):
            return f"can't reach {name}: {without_secrets(str(error), self.service.config)}"
        return f"{name} can't be asked: boto3 raised {type(error).__name__}"


def _code_of(error: Exception) -> str:
    """The code that AWS answered with, or nothing if it gave no answer."""
    response = getattr(error, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))


def _log_in(client: Any) -> None:
    """Asks for a queue that need not exist. To be denied just that shows that the credentials are good."""
    try:
        client.get_queue_url(QueueName="sherpa-doctor")
    except client.exceptions.ClientError as error:
        if _code_of(error) not in (*_MISSING, *_DENIED):
            raise


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> Sqs:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    has_id = bool(block.setting("aws_access_key_id").value)
    if has_id != bool(block.setting("aws_secret_access_key").value):
        raise SettingError(
            f"{block.place}: aws_access_key_id and aws_secret_access_key go together; set both"
        )
    tls_of(block, secure=False)  # This only checks the files, which boto3 reads itself.
    verify: str | bool | None = block.setting("ca_cert").value
    if flag(block.setting("skip_verify"), False):
        verify = False
    cert = block.setting("client_cert").value
    key = block.setting("client_key").value
    identity = (cert, key) if cert and key else None
    return Sqs(Terms(name), block.config, _address_of(block), verify, identity)


def _address_of(block: Plugin) -> str | None:
    if "address" not in block.config:
        return None
    setting = block.setting("address")
    if setting.value and "://" not in setting.value:
        setting = setting._replace(value=f"https://{setting.value}")
    url, _, _ = located(setting)
    if re.search(r"/\d{12}/", url):
        raise SettingError(f"{setting.name} is a queue's URL; remove it, and name the queue in the query")
    if not url.startswith("https"):
        refuse_unused_tls(block, "https")
    return url


SERVICE = Sqs
