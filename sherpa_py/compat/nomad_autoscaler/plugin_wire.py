"""nomad-autoscaler's plugin calls over gRPC. Only this module imports the extra `plugins`.

The messages are declared here, with the fields that Sherpa uses, so there is no generated code to keep in
step with the protobuf library. On the wire, a map is a list of pairs and an enum is a number.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from grpclib import GRPCError, Status
from grpclib.client import Channel, UnaryStreamMethod, UnaryUnaryMethod
from grpclib.exceptions import ProtocolError, StreamTerminatedError

from sherpa_py.compat.nomad_autoscaler.plugin_host import PluginError

# Fields are numbered from 1, in order. A star marks a list.
_MESSAGES = {
    "Empty": "",
    "Pair": "key:string value:string",
    "Time": "seconds:int64 nanos:int32",
    "Point": "time:Time value:double",
    "Range": "end:Time start:Time",
    "Any": "type:string value:bytes",
    "Action": "count:int64 reason:string error:bool direction:int32 meta:Any",
    "Strategy": "name:string config:*Pair",
    "Check": "name:string source:string query:string window:Time strategy:Strategy",
    "Info": "name:string kind:int32",
    "Config": "config:*Pair",
    "Query": "query:string range:Range",
    "Points": "points:*Point",
    "Run": "action:Action check:Check points:*Point count:int64",
    "Advice": "action:Action",
    "Scale": "action:Action config:*Pair",
    "Status": "ready:bool count:int64 meta:*Pair",
    "Printed": "channel:int32 data:bytes",
}
_PACKAGE = "hashicorp.nomad_autoscaler.plugins"
_CALLS = {
    "PluginInfo": (f"{_PACKAGE}.base.proto.v1.BasePluginService", "Empty", "Info"),
    "SetConfig": (f"{_PACKAGE}.base.proto.v1.BasePluginService", "Config", "Empty"),
    "Query": (f"{_PACKAGE}.apm.proto.v1.APMPluginService", "Query", "Points"),
    "Run": (f"{_PACKAGE}.strategy.proto.v1.StrategyPluginService", "Run", "Advice"),
    "Status": (f"{_PACKAGE}.target.proto.v1.TargetPluginService", "Config", "Status"),
    "Scale": (f"{_PACKAGE}.target.proto.v1.TargetPluginService", "Scale", "Empty"),
    "Shutdown": ("plugin.GRPCController", "Empty", "Empty"),
}


def _declare() -> Mapping[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="plugins.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declared in enumerate(fields.split(), 1):
            field_name, kind = declared.replace("*", "").split(":")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if "*" in declared else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    classes: Mapping[str, Any] = message_factory.GetMessages([file])
    return classes


_CLASSES = _declare()


class Connection:
    def __init__(self, socket: str) -> None:
        self._channel = Channel(path=socket)

    async def call(self, name: str, **fields: Any) -> Any:
        """Raises PluginError, whose text may hold a secret."""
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
