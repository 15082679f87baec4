"""A device plugin for Nomad, which reports the GPUs that a JSON file lists: {"T4": [true, false]}.

Each model has the health of each of its GPUs. The field numbers are those of Nomad's base.proto and
device.proto.
"""

import asyncio
import json
import socket
import sys
from pathlib import Path

from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.server import Server

BASE = "/hashicorp.nomad.plugins.base.proto.BasePlugin"
DEVICE = "/hashicorp.nomad.plugins.device.DevicePlugin"
DEVICE_PLUGIN_TYPE = 3


def varint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    return bytes([number % 128 + 128]) + varint(number // 128)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def fingerprint(models: dict[str, list[bool]]) -> bytes:
    message = b""
    for model, healths in models.items():
        group = field(1, "acme") + field(2, "gpu") + field(3, model)
        for number, healthy in enumerate(healths):
            group += field(4, field(1, f"{model}-{number}") + field(2, healthy))
        message += field(1, group)
    return message


class RawCodec(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    def decode(self, data, message_type):
        return data


def answering(message: bytes) -> Handler:
    async def answer(stream):
        await stream.recv_message()
        await stream.send_message(message)

    return Handler(answer, Cardinality.UNARY_UNARY, bytes, bytes)


class Plugin:
    def __init__(self, listing: Path) -> None:
        self._listing = listing

    def __mapping__(self) -> dict[str, Handler]:
        info = field(1, DEVICE_PLUGIN_TYPE) + field(2, "v0.1.0") + field(3, "0.1.0") + field(4, "acme")
        return {
            f"{BASE}/PluginInfo": answering(info),
            f"{BASE}/ConfigSchema": answering(b""),
            f"{BASE}/SetConfig": answering(b""),
            f"{DEVICE}/Reserve": answering(field(1, b"")),
            f"{DEVICE}/Fingerprint": Handler(self._fingerprint, Cardinality.UNARY_STREAM, bytes, bytes),
        }

    async def _fingerprint(self, stream) -> None:
        await stream.recv_message()
        reported = None
        while True:
            models = json.loads(self._listing.read_text())
            if models != reported:
                await stream.send_message(fingerprint(models))
                reported = models
            await asyncio.sleep(0.1)


async def serve(listing: Path) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    server = Server([Plugin(listing)], codec=RawCodec())
    await server.start(sock=listener)
    print(f"1|2|tcp|127.0.0.1:{listener.getsockname()[1]}|grpc", flush=True)  # go-plugin's handshake
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
