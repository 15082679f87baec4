"""A number from any JSON API. A query is a path under the block's address, and a JMESPath expression.

The query's author gets the number and nothing else: no error repeats what the server sent.
"""

import asyncio
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

from yarl import URL

from sherpa_py.compat.nomad_autoscaler.config import Plugin
from sherpa_py.model.readings import Unknown
from sherpa_py.scaling.spec import Signal
from sherpa_py.signals import json_number
from sherpa_py.signals.access import TLS_KEYS
from sherpa_py.signals.http_access import TOKEN_KEYS, add_header, authorization, endpoint_of
from sherpa_py.signals.present import bare, present, refusal_of_offset
from sherpa_py.signals.query_cache import Reply, Terms
from sherpa_py.signals.remote import Exchange, HttpService, Request
from sherpa_py.support.endpoint import Headers, Setting, SettingError, secret, variable
from sherpa_py.support.tasks import in_thread
from sherpa_py.support.text import quoted

_BASIC_KEYS = ("basic_auth_user", "basic_auth_password", "basic_auth_password_file")
_VARIABLE_KEYS = ("basic_auth_user_env", "basic_auth_password_env", "token_env", "header_*_env")
KEYS = ("address", *_BASIC_KEYS, *TOKEN_KEYS, "header_*", *_VARIABLE_KEYS, *TLS_KEYS)
LONGEST_QUERY = 1000
SMALL_REPLY = 2**15
FEW_STEPS = 2000

_FORM = "write a path and an expression, as in `/stats queues.mail.size`"
_PATH_STARTS = ("/", "?")
# Each of these is a way up for some server: the last two through path parameters and a second decoding.
_WAYS_OUT = ("..", "\\", ";", "%")


class _JsonQuery(NamedTuple):
    path: str
    parameters: Mapping[str, str]  # A name may come several times.
    expression: Any


def _parse(query: str) -> _JsonQuery:
    """Without a path, a query asks the address itself. Without an expression, it takes the whole reply.

    Raises ValueError with the cause.
    """
    if len(query) > LONGEST_QUERY:
        raise ValueError(f"the query has over {LONGEST_QUERY:,} characters; shorten it")
    text = bare(query)
    if re.match(r"\w+://|//", text):
        raise ValueError(f"the query has an address, which only the apm block can give; {_FORM}")
    if text.startswith(_PATH_STARTS):
        target, *rest = text.split(maxsplit=1)
        expression = rest[0] if rest else "@"
    else:
        target = ""
        expression = query.strip().removesuffix(";")  # Quotes around it are JMESPath's own.
    path, _, parameters = target.partition("?")
    if "#" in target or not target.isprintable():
        raise ValueError(f"the path has a # or a control character; {_FORM}")
    if not _stays_below(path):
        raise ValueError("the path must stay under the address: no `..`, `\\`, `;` or `%25`, in any encoding")
    try:
        return _JsonQuery(path, URL(f"?{parameters}").query, json_number.parse(expression))
    except ValueError as error:
        raise ValueError(f"{error}; {_FORM}") from None


def _stays_below(path: str) -> bool:
    try:
        decoded = unquote(path, errors="strict")
    except UnicodeError:
        return False
    decoded = unicodedata.normalize("NFKC", decoded)  # Some servers take wide dots for dots.
    return decoded.isprintable() and not any(way in decoded for way in _WAYS_OUT)


@dataclass(frozen=True)
class JsonApi(HttpService):
    _evaluating: asyncio.Lock = field(default_factory=asyncio.Lock, compare=False, repr=False)

    advice = f"Make it give one number; {_FORM}."

    @staticmethod
    def objection(query: str) -> str | None:
        try:
            _parse(query)
        except ValueError as error:
            return str(error)
        return None

    async def ask(self, signal: Signal, exchange: Exchange) -> Reply:
        query = _parse(signal.query)
        refusal = refusal_of_offset(signal, self.terms.name) or self._refusal_of_parameters(query)
        if refusal:
            return refusal
        body = await exchange(Request(query.path, query.parameters), self._body)
        if isinstance(body, Unknown):
            return body
        number = await self._evaluate(body, query.expression)
        return number if isinstance(number, Unknown) else present(signal, number)

    async def probe(self, exchange: Exchange) -> Unknown | None:
        """The address itself need not be a page, so only a refused login or a failing server counts."""

        def read(status: int, body: bytes) -> Unknown | None:
            return self._failure(status) if status == 401 or status >= 500 else None

        return await exchange(Request("", {}), read)

    async def _evaluate(self, body: bytes, expression: Any) -> float | Unknown:
        """Costly expressions take turns in a thread, so they hold up neither the loop nor a cheap one."""
        if len(body) <= SMALL_REPLY:
            number = json_number.number_in(body, expression, FEW_STEPS)
            if number != json_number.TOO_COSTLY:
                return number
        async with self._evaluating:
            return await in_thread(partial(json_number.number_in, body, expression))

    def _refusal_of_parameters(self, query: _JsonQuery) -> Unknown | None:
        """A parameter in the address, such as a tenant, is the operator's to choose."""
        fixed = {name.lower() for name, _ in self.parameters}
        for name in query.parameters:
            if name.lower() in fixed:
                return Unknown(f"the address sets the parameter {quoted(name)}; remove it from the query")
        return None

    def _body(self, status: int, body: bytes) -> bytes | Unknown:
        return body if status == 200 else self._failure(status)

    def _failure(self, status: int) -> Unknown:
        answered = f"{self.terms.name} answered {status}"
        if status in (401, 403):
            return Unknown(f"{answered}; check its credentials")
        if status == 404:
            return Unknown(f"{answered}: it has no such path")
        if 300 <= status < 400:
            return Unknown(f"{answered}, and Sherpa follows no redirect; name the final path")
        return Unknown(answered)


def from_block(block: Plugin, name: str, environ: Mapping[str, str]) -> JsonApi:
    """Makes the source that an `apm` block describes. Raises SettingError."""
    block = _with_variables_read(block, environ)
    user, password, password_file = map(block.setting, _BASIC_KEYS)
    headers = authorization(block, user, password, password_file)
    for key in block.config:
        if key.startswith("header_"):
            _add_header_of(block, key, headers)
    if "accept" not in map(str.lower, headers):
        headers["Accept"] = "application/json"
    endpoint, parameters = endpoint_of(block, headers)
    return JsonApi(Terms(name), endpoint, parameters)


def _with_variables_read(block: Plugin, environ: Mapping[str, str]) -> Plugin:
    """The block with each `KEY_env` replaced by `KEY`, which holds the value of the variable that it named.

    No variable is read unless a block names it, since a token is for one API and not for all of them.
    """
    config = dict(block.config)
    for key in block.config:
        if not any(fnmatchcase(key, pattern) for pattern in _VARIABLE_KEYS):
            continue
        plain_key = key.removesuffix("_env")
        if plain_key in block.config:
            raise SettingError(f"{block.place}: {plain_key} and {key} exclude each other; keep one")
        value = variable(environ, config.pop(key).strip()).value
        if not value:
            # The name is not shown, since it may be the secret itself.
            raise SettingError(f"{block.place}: {key} must name a variable that is set, as in SHOP_TOKEN")
        config[plain_key] = value
    return replace(block, config=config)


def _add_header_of(block: Plugin, key: str, headers: Headers) -> None:
    """`header_NAME` gives a header's value, and `header_NAME_file` the file that holds it."""
    setting = block.setting(key)
    if not setting.value:
        return
    name = key.removeprefix("header_").removesuffix("_file")
    from_file = secret(Setting(""), setting) if key.endswith("_file") else None
    value = from_file.value if from_file else setting.value
    add_header(headers, name, value, f"{block.place}: header_NAME")
    if from_file:
        headers[name] = from_file


SERVICE = JsonApi
