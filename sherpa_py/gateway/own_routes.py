"""The two paths that the gateway answers itself, whatever the host: its health and its metrics."""

import hmac
from collections.abc import Callable

from sherpa_py.gateway.answers import OwnResponse
from sherpa_py.gateway.forwarding import RemoteEnd
from sherpa_py.gateway.heads import RequestHead
from sherpa_py.gateway.sites import Sites
from sherpa_py.support.renewal import Secret

PREFIX = b"/.sherpa/"
_HEALTH = PREFIX + b"health"
_METRICS = PREFIX + b"metrics"


class OwnRoutes:
    def __init__(self, sites: Sites, token: Secret | None, metrics: Callable[[], str]) -> None:
        self.is_stopping = False
        self._sites = sites
        self._token = token
        self._metrics = metrics

    def respond(self, request: RequestHead, peer: RemoteEnd) -> OwnResponse | None:
        """Returns None for any other path."""
        if request.path not in (_HEALTH, _METRICS):
            return None
        if request.method not in (b"GET", b"HEAD"):
            return OwnResponse(405, "Use GET.\n", more_fields=("Allow: GET, HEAD",))
        if request.path == _HEALTH:
            return self._health()
        if peer.is_this_machine(request) or self._has_the_token(request):
            return OwnResponse(200, self._metrics(), "text/plain; version=0.0.4; charset=utf-8")
        return OwnResponse(403, "The metrics are for loopback, or for the API token as a bearer token.\n")

    def _health(self) -> OwnResponse:
        """A gateway that has lost the leader is healthy, since it still serves the groups that are awake."""
        if self.is_stopping:
            return OwnResponse(503, "stopping\n")
        if not self._sites.have_come.is_set():
            return OwnResponse(503, "no routes yet: no Sherpa server has answered\n")
        return OwnResponse(200, "ok\n")

    def _has_the_token(self, request: RequestHead) -> bool:
        scheme, _, given = request.fields.get(b"authorization", b"").partition(b" ")
        if not self._token or scheme.lower() != b"bearer":
            return False
        return hmac.compare_digest(given.strip(), self._token.value.encode())
