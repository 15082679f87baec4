"""What a gateway is built from."""

import ssl
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network

from sherpa_py.gateway.servers import ServerList
from sherpa_py.nomad.settings import NomadSettings
from sherpa_py.support.renewal import Secret

Networks = tuple[IPv4Network | IPv6Network, ...]


@dataclass(frozen=True)
class GatewayLimits:
    """The numbers are for each process, and the times are in seconds."""

    connections: int
    held: int
    held_per_route: int
    header_timeout: float
    client_timeout: float
    stop_delay: float
    stop_timeout: float


@dataclass(frozen=True)
class GatewaySettings:
    host: str
    port: int
    tls: ssl.SSLContext | None
    trusted_proxies: Networks
    processes: int
    limits: GatewayLimits
    servers: ServerList
    token: Secret | None  # the API's
    nomad: NomadSettings

    @property
    def bind_address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
