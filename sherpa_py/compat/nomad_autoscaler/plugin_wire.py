"""nomad-autoscaler's plugin calls over gRPC. It needs the extra `plugins`, so it is imported on first use."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from grpclib import GRPCError, Status
from grpclib.client import Channel, UnaryStreamMethod, UnaryUnaryMethod
from grpclib.exceptions import ProtocolError, StreamTerminatedError

from sherpa_py.compat.nomad_autoscaler.plugin_host import PluginError
from sherpa_py.compat.nomad_autoscaler.plugin_messages import message_classes


class _Procedure(NamedTuple):
    """The gRPC service that a call belongs to, and the names of its two messages in plugins.proto."""

    service: str
    request: str
    reply: str


_PACKAGE = "hashicorp.nomad_autoscaler.plugins"
_BASE = f"{_PACKAGE}.base.proto.v1.BasePluginService"
_APM = f"{_PACKAGE}.apm.proto.v1.APMPluginService"
_STRATEGY = f"{_PACKAGE}.strategy.proto.v1.StrategyPluginService"
_TARGET = f"{_PACKAGE}.target.proto.v1.TargetPluginService"
_CALLS = {
    "PluginInfo": _Procedure(_BASE, request="Empty", reply="Info"),
    "SetConfig": _Procedure(_BASE, request="Config", reply="Empty"),
    "Query": _Procedure(_APM, request="Query", reply="Points"),
    "Run": _Procedure(_STRATEGY, request="Run", reply="Advice"),
    "Status": _Procedure(_TARGET, request="Config", reply="Status"),
    "Scale": _Procedure(_TARGET, request="Scale", reply="Empty"),
    "Shutdown": _Procedure("plugin.GRPCController", request="Empty", reply="Empty"),
}
_CLASSES = message_classes()


class PluginConnection:
    """A gRPC channel to one running plugin, over its Unix socket."""

    def __init__(self, socket: str) -> None:
        self._channel = Channel(path=socket)

    async def call(self, name: str, **fields: Any) -> Any:
        """Makes one of `_CALLS`, and returns its reply. Raises PluginError, whose text may hold a secret."""
        service, request, reply = _CALLS[name]
        method = UnaryUnaryMethod(self._channel, f"/{service}/{name}", _CLASSES[request], _CLASSES[reply])
        try:
            return await method(_CLASSES[request](**fields))
        except GRPCError as error:
            skipped = error.status is Status.ABORTED
            what = "skipped" if skipped else "failed in"
            raise PluginError(f"{what} {name}: {error.message or error.status.name}", skipped) from None
        except (StreamTerminatedError, ProtocolError, OSError):
            raise PluginError(f"broke off during {name}") from None
        except DecodeError:
            raise PluginError(f"gave an answer to {name} that can't be read") from None

    async def read_output(self, take: Callable[[int, bytes], None]) -> None:
        """Hands over what the plugin prints, with the number of its channel, until the connection ends.

        Once it serves, go-plugin turns stdout and stderr into pipes that only this call empties. Unread,
        they fill, and the next print blocks for good. Before go-plugin 1.1 there is no such call.
        """
        method = UnaryStreamMethod(
            self._channel, "/plugin.GRPCStdio/StreamStdio", _CLASSES["Empty"], _CLASSES["Printed"]
        )
        with suppress(GRPCError, StreamTerminatedError, ProtocolError, OSError, DecodeError):
            async with method.open() as stream:
                await stream.send_message(_CLASSES["Empty"](), end=True)
                async for printed in stream:
                    take(printed.channel, printed.data)

    def close(self) -> None:
        self._channel.close()
