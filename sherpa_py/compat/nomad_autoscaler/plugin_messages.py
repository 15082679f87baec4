"""Makes a class for each message in plugins.proto. It needs the extra `plugins`.

The protobuf library can't read a .proto file. Its compiler can, but generated code must be kept in step with
the library's version. Our file holds only flat messages, so two patterns are enough to read it.
"""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message_factory import GetMessages

_FILE = "plugins.proto"
_COMMENT = re.compile(r"//.*")
_MESSAGE = re.compile(r"message (?P<name>\w+) \{(?P<fields>[^}]*)\}")
_FIELD = re.compile(r"(?P<repeated>repeated )?(?P<type>\w+) (?P<name>\w+) = (?P<number>\d+);")


def message_classes() -> Mapping[str, Any]:
    """Returns the classes by the names of their messages."""
    text = _COMMENT.sub("", files(__package__).joinpath(_FILE).read_text(encoding="utf-8"))
    file = FileDescriptorProto(name=_FILE, syntax="proto3")
    for message in _MESSAGE.finditer(text):
        fields = map(_field, _FIELD.finditer(message["fields"]))
        file.message_type.add(name=message["name"], field=fields)
    classes: Mapping[str, Any] = GetMessages([file])
    return classes


def _field(declared: re.Match[str]) -> Any:
    field = FieldDescriptorProto(name=declared["name"], number=int(declared["number"]))
    field.label = field.LABEL_REPEATED if declared["repeated"] else field.LABEL_OPTIONAL
    type_name = declared["type"]
    is_scalar = type_name.islower()
    if is_scalar:
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        field.type = field.TYPE_MESSAGE
        field.type_name = f".{type_name}"
    return field
