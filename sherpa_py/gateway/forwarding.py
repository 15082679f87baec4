"""Tells the application who the client is, in the X-Forwarded headers."""

from ipaddress import ip_address

from sherpa_py.gateway.heads import RequestHead
from sherpa_py.gateway.settings import Networks

_OURS = frozenset((b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto"))


def _is_a_proxys_claim(name: bytes) -> bool:
    """Many frameworks take an underscore in a header's name for a hyphen."""
    name = name.replace(b"_", b"-")
    return name.startswith(b"x-forwarded-") or name in (b"forwarded", b"x-real-ip")


class RemoteEnd:
    """Whoever is at the other end of a client's connection."""

    def __init__(self, address: str, is_tls: bool, trusted_proxies: Networks) -> None:
        parsed = ip_address(address.partition("%")[0])
        parsed = getattr(parsed, "ipv4_mapped", None) or parsed
        self._is_loopback = parsed.is_loopback
        self._is_trusted = any(parsed in network for network in trusted_proxies)
        self._address = str(parsed).encode()
        self._scheme = b"https" if is_tls else b"http"

    def head_to_pass_on(self, request: RequestHead) -> bytes:
        fields = request.fields
        chain = self._address
        host = fields[b"host"]
        scheme = self._scheme
        if self._is_trusted:
            lines = request.lines_to_pass_on(without=_OURS)
            host = fields.get(b"x-forwarded-host") or host
            scheme = fields.get(b"x-forwarded-proto") or scheme
            if earlier := fields.get(b"x-forwarded-for"):
                chain = earlier + b", " + chain
        else:
            lines = request.lines_to_pass_on(without=frozenset(filter(_is_a_proxys_claim, fields)))
        if request.upgrade:
            lines += (b"Connection: Upgrade", b"Upgrade: " + request.upgrade)
        if request.takes_trailers:
            lines += (b"Connection: TE", b"TE: trailers")
        return (
            b"%b %b HTTP/1.1\r\n%b\r\n"
            b"X-Forwarded-For: %b\r\nX-Forwarded-Host: %b\r\nX-Forwarded-Proto: %b\r\n\r\n"
        ) % (request.method, request.target, b"\r\n".join(lines), chain, host, scheme)

    def is_this_machine(self, request: RequestHead) -> bool:
        """Whether the request comes from loopback, through no proxy, and names a loopback host.

        A proxy makes every caller look local, and any site can point its own name at this machine.
        """
        is_proxied = b"via" in request.fields or any(map(_is_a_proxys_claim, request.fields))
        if is_proxied or not self._is_loopback:
            return False
        try:
            return ip_address(request.host.strip(b"[]").decode()).is_loopback
        except ValueError:
            return request.host == b"localhost"
