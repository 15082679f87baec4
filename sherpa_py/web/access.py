"""Who may read and write."""

import base64
import contextlib
import hmac
from collections.abc import Iterator
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from sherpa_py.control.audit import Actor
from sherpa_py.nomad.rights import TOKEN_HEADER
from sherpa_py.support.text import quoted
from sherpa_py.web.callers import Callers
from sherpa_py.web.context import SETTINGS, ReplyError, WebSettings
from sherpa_py.web.rights import CALLER, authorise

CALLERS = web.AppKey("callers", Callers)
HEALTH = ("/v1/system/health", "/v1/health")
SHORT_TOKEN = 16
LOOPBACK_ONLY = (
    "writes are accepted from loopback only; set SHERPA_API_TOKEN (or --api-token-file) and send it "
    "as a bearer token, or start the server with --api-allow-anonymous-writes"
)


def is_loopback(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def warnings(settings: WebSettings, host: str) -> Iterator[str]:
    if not (is_loopback(host) or settings.token or settings.anonymous_writes or settings.nomad_acls):
        yield f"listening beyond loopback, but {LOOPBACK_ONLY}"
    if settings.token and len(settings.token.value) < SHORT_TOKEN:
        yield "the API token is short enough to guess; try `openssl rand -hex 24`"


async def admit(request: web.Request) -> None:
    """Raises ReplyError, or NomadError when Nomad can't be asked."""
    if not request.app[SETTINGS].nomad_acls:
        return check_access(request)
    if _reading(request) and request.path in HEALTH:
        return None
    if not _reading(request):
        _check_site(request, by_name=True)
    if not (caller := await request.app[CALLERS].find(_token(request))):
        fault = "is unknown or has expired" if _token(request) else "is missing"
        raise _challenge(
            request, TOKEN_HEADER, f"the Nomad token {fault}; send NOMAD_TOKEN as {TOKEN_HEADER}"
        )
    request[CALLER] = caller
    return await authorise(request)


def actor(request: web.Request) -> Actor:
    """Who made a write that has been admitted."""
    who = "the API token" if request.app[SETTINGS].token else "anonymous"
    if CALLER in request:
        who = request[CALLER].identity.name
    address = request.remote or ""
    if forwarded := request.headers.get("X-Forwarded-For"):
        address += f" (claiming to forward {quoted(forwarded)})"
    reason = request.query.get("reason", "").encode(errors="replace").decode()
    return Actor(who, address, reason, token if len(token := _token(request)) >= SHORT_TOKEN else "")


def check_access(request: web.Request) -> None:
    settings = request.app[SETTINGS]
    if _reading(request):
        if settings.token and settings.protect_reads and request.path not in HEALTH:
            _check_token(request, settings.token.value)
        return
    _check_site(request, by_name=bool(settings.token))
    if settings.token:
        _check_token(request, settings.token.value)
    elif not settings.anonymous_writes:
        # A proxy on this machine would make every caller look local.
        proxied = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
        if proxied or not is_loopback(request.remote):
            raise ReplyError(403, LOOPBACK_ONLY)


def _reading(request: web.Request) -> bool:
    return request.method in ("GET", "HEAD")


def _token(request: web.Request) -> str:
    if request.app[SETTINGS].nomad_acls and TOKEN_HEADER in request.headers:
        return request.headers[TOKEN_HEADER].strip()
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    # A browser can only ask its user for a password. It would then send that along with any site's
    # request, so a password opens reads alone.
    if _reading(request) and scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2].decode()
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _check_token(request: web.Request, token: str) -> None:
    if not hmac.compare_digest(_token(request).encode(errors="replace"), token.encode()):
        text = "the API token is missing or wrong; send SHERPA_API_TOKEN as a bearer token"
        raise _challenge(request, "Bearer", text)


def _challenge(request: web.Request, scheme: str, text: str) -> ReplyError:
    if _reading(request) and not request.path.startswith("/v1/"):
        scheme, text = "Basic", f"{text}, or in a browser, as the password"
    return ReplyError(401, text, {"WWW-Authenticate": f'{scheme} realm="Sherpa"'})


def _check_site(request: web.Request, by_name: bool) -> None:
    if _from_another_site(request, by_name):
        raise ReplyError(403, "a write that a browser sends from another site is refused")


def _from_another_site(request: web.Request, by_name: bool) -> bool:
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    if "Origin" not in request.headers:
        return False
    try:
        origin = urlsplit(request.headers["Origin"])
    except ValueError:
        return True
    # Any site can point its own name at this machine, so a name proves nothing without a token.
    return origin.netloc != request.host or not (by_name or is_loopback(origin.hostname))
