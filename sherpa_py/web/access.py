"""Who may read and write.

With an API token, both need it. With none, this machine may do both. Anyone else is a stranger, who may read
what Nomad itself shows to a caller without credentials. With `--api-auth=nomad`, Nomad judges every caller.
"""

import base64
import contextlib
import hmac
from collections.abc import Iterator
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from sherpa_py.control.audit import Actor
from sherpa_py.nomad.model import NomadError
from sherpa_py.nomad.rights import TOKEN_HEADER
from sherpa_py.support.text import quoted
from sherpa_py.web.callers import WITHOUT_RIGHTS, Caller, Callers
from sherpa_py.web.context import CALLER, ENGINE, SETTINGS, ReplyError, WebSettings, is_read
from sherpa_py.web.rights import authorise, sight

CALLERS = web.AppKey("callers", Callers)
STRANGER = web.AppKey("stranger", Caller)
FOR_EVERYONE = ("/v1/system/health", "/v1/health", "/v1/system/leader")
METRICS = ("/v1/system/metrics", "/v1/metrics")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via")
SHORT_TOKEN = 16
LOOPBACK_ONLY = (
    "writes are accepted from loopback only; set SHERPA_API_TOKEN (or --api-token-file) and send it "
    "as a bearer token, or start the server with --api-allow-anonymous-writes"
)
READS_CLOSED = (
    "reads are accepted from loopback only; set SHERPA_API_TOKEN (or --api-token-file) and send it "
    "as a bearer token, or start the server with --api-auth=nomad or --api-protect-reads=false"
)
ANOTHER_SITE = "a write that a browser sends from another site is refused"
UNKNOWN_NAME = (
    f"{ANOTHER_SITE}, and with no token set, any site could have this host name; "
    "open the server by its IP address or its --cluster-advertise-addr, or set SHERPA_API_TOKEN"
)
WRONG_TOKEN = "the API token is missing or wrong; send SHERPA_API_TOKEN as a bearer token"


def is_loopback(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def warnings(settings: WebSettings, host: str) -> Iterator[str]:
    """Yields what the log should say at the start about a server that listens on `host`."""
    takes_remote_writes = settings.token or settings.anonymous_writes or settings.nomad_acls
    if not is_loopback(host) and not takes_remote_writes:
        yield f"listening beyond loopback, but {LOOPBACK_ONLY}"
    if settings.token and len(settings.token.value) < SHORT_TOKEN:
        yield "the API token is short enough to guess; try `openssl rand -hex 24`"


async def admit(request: web.Request) -> None:
    """Returns if the request may go on. Raises ReplyError if not, or NomadError if Nomad can't be asked."""
    settings = request.app[SETTINGS]
    if is_read(request) and request.path in FOR_EVERYONE:
        return
    if settings.nomad_acls:
        await _admit_by_nomads_token(request)
    elif not is_read(request):
        check_write(request)
        if not may_read_everything(request):
            request[CALLER] = request.app[STRANGER]  # so that a refusal tells no more than a read would
    elif not may_read_everything(request):
        if settings.token:
            raise _challenge(request, "Bearer", WRONG_TOKEN)
        await _admit_strangers_read(request)


def may_read_everything(request: web.Request) -> bool:
    """Whether the caller may read everything, whatever Nomad would say."""
    settings = request.app[SETTINGS]
    if settings.nomad_acls:
        return False
    if settings.open_reads:
        return True
    if settings.token:
        return _has_token(request, settings.token.value)
    return _from_this_machine(request) and _addressed_to_loopback(request)


async def _admit_by_nomads_token(request: web.Request) -> None:
    if not is_read(request):
        _check_site(request, by_name=True)
    caller = await request.app[CALLERS].find(_token(request))
    if not caller:
        fault = "is unknown or has expired" if _token(request) else "is missing"
        raise _challenge(
            request, TOKEN_HEADER, f"the Nomad token {fault}; send NOMAD_TOKEN as {TOKEN_HEADER}"
        )
    request[CALLER] = caller
    await authorise(request)


async def _admit_strangers_read(request: web.Request) -> None:
    request[CALLER] = request.app[STRANGER]
    try:
        readable = (await sight(request)).namespaces
    except NomadError:
        request[CALLER] = WITHOUT_RIGHTS
        _check_read_without_a_verdict(request)
        return
    if not readable:
        raise ReplyError(403, f"Nomad shows these jobs to no caller without credentials, so {READS_CLOSED}")
    await authorise(request)


def _check_read_without_a_verdict(request: web.Request) -> None:
    """Refuses a stranger's read, about which Nomad gave no answer, unless it is for the metrics."""
    cache = request.app[ENGINE].cache
    if cache.loaded and not cache.failure:  # it answers Sherpa, as it does under mutual TLS
        raise ReplyError(403, f"Nomad does not answer a caller without credentials, so {READS_CLOSED}")
    # The server's own series name no job, and they are how an alert learns of this outage.
    if request.path not in METRICS:
        raise ReplyError(503, f"Nomad can't be asked whether its own reads are open, so {READS_CLOSED}")


def actor(request: web.Request) -> Actor:
    """Returns who made a write that has been admitted."""
    who = "the API token" if request.app[SETTINGS].token else "anonymous"
    if CALLER in request:
        who = request[CALLER].identity.name
    address = request.remote or ""
    forwarded = request.headers.get("X-Forwarded-For")
    if forwarded:
        address += f" (claiming to forward {quoted(forwarded)})"
    reason = request.query.get("reason", "").encode(errors="replace").decode()
    token = _token(request)
    token_to_hide = token if len(token) >= SHORT_TOKEN else ""
    return Actor(who, address, reason, token_to_hide)


def check_write(request: web.Request) -> None:
    settings = request.app[SETTINGS]
    _check_site(request, by_name=bool(settings.token))
    if settings.token:
        if not _has_token(request, settings.token.value):
            raise _challenge(request, "Bearer", WRONG_TOKEN)
    elif not (settings.anonymous_writes or _from_this_machine(request)):
        raise ReplyError(403, LOOPBACK_ONLY)


def _from_this_machine(request: web.Request) -> bool:
    """Whether the caller is on loopback, and no proxy, which would make every caller look local."""
    proxied = any(name in request.headers for name in _PROXY_HEADERS)
    return is_loopback(request.remote) and not proxied


def _addressed_to_loopback(request: web.Request) -> bool:
    """Whether the request names a loopback host.

    Any site can point its own name at this machine, and then read through a browser here.
    """
    try:
        return is_loopback(urlsplit(f"//{request.headers.get('Host', '')}").hostname)
    except ValueError:
        return False


def _token(request: web.Request) -> str:
    if request.app[SETTINGS].nomad_acls and TOKEN_HEADER in request.headers:
        return request.headers[TOKEN_HEADER].strip()
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    # A browser can only ask its user for a password. It would then send that along with any site's
    # request, so a password opens reads alone.
    if is_read(request) and scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            _, _, password = base64.b64decode(credentials).partition(b":")
            return password.decode().strip()
    return credentials.strip() if scheme.lower() == "bearer" else ""


def _has_token(request: web.Request, token: str) -> bool:
    return hmac.compare_digest(_token(request).encode(errors="replace"), token.encode())


def _challenge(request: web.Request, scheme: str, text: str) -> ReplyError:
    if is_read(request) and not request.path.startswith("/v1/"):
        scheme = "Basic"
        text += ", or in a browser, as the password"
    return ReplyError(401, text, {"WWW-Authenticate": f'{scheme} realm="Sherpa"'})


def _check_site(request: web.Request, by_name: bool) -> None:
    """Refuses a write that a browser sends for another site. With `by_name`, ours may have any host name."""
    site = request.headers.get("Sec-Fetch-Site", "none")
    if site not in ("none", "same-origin"):
        raise ReplyError(403, ANOTHER_SITE)
    if "Origin" not in request.headers:
        return
    if by_name and site == "same-origin":
        return  # The browser vouches for it, also where a proxy has changed the host.
    try:
        origin = urlsplit(request.headers["Origin"])
    except ValueError:
        raise ReplyError(403, ANOTHER_SITE) from None
    if origin.netloc != request.host:
        raise ReplyError(403, ANOTHER_SITE)
    if not by_name and not _is_surely_ours(request, origin.hostname):
        raise ReplyError(403, UNKNOWN_NAME)


def _is_surely_ours(request: web.Request, host: str | None) -> bool:
    """Any site can point its own name at this machine. It can't do so with an address, or with our name."""
    with contextlib.suppress(ValueError):
        ip_address(host or "")
        return True
    return host in ("localhost", urlsplit(request.app[SETTINGS].advertise).hostname)
