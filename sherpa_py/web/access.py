"""Who may read and write."""

import base64
import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from sherpa_py.web.context import SETTINGS, ReplyError

HEALTH = "/v1/system/health"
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


def check_access(request: web.Request) -> None:
    settings = request.app[SETTINGS]
    if request.method in ("GET", "HEAD"):
        if settings.token and settings.protect_reads and request.path != HEALTH:
            _check_token(request, settings.token.value, reading=True)
        return
    if _from_another_site(request, by_name=bool(settings.token)):
        raise ReplyError(403, "a write that a browser sends from another site is refused")
    if settings.token:
        _check_token(request, settings.token.value, reading=False)
    elif not settings.anonymous_writes:
        # A proxy on this machine would make every caller look local.
        proxied = "X-Forwarded-For" in request.headers or "Forwarded" in request.headers
        if proxied or not is_loopback(request.remote):
            raise ReplyError(403, LOOPBACK_ONLY)


def _check_token(request: web.Request, token: str, reading: bool) -> None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    given = credentials.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
    # A browser can only ask its user for a password. It would then send that along with any site's
    # request, so a password opens reads alone.
    if reading and scheme.lower() == "basic":
        try:
            given = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            given = b""
    if not hmac.compare_digest(given, token.encode()):
        challenge = "Basic" if reading and not request.path.startswith("/v1/") else "Bearer"
        raise ReplyError(
            401,
            "the API token is missing or wrong; send SHERPA_API_TOKEN as a bearer token",
            {"WWW-Authenticate": f'{challenge} realm="Sherpa"'},
        )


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
