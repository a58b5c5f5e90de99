"""Reads `.et` files with Google's protobuf library, by the field numbers of Chakra's schema."""

import io
from types import SimpleNamespace

from google.protobuf import descriptor_pb2, message_factory, proto
from support import text_of

METADATA, COMPUTE, SEND, RECV, COLLECTIVE = 1, 4, 5, 6, 7
ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL, REDUCE_SCATTER = 0, 2, 5, 6, 7

SLOTS = {7: "int32", 9: "int64", 13: "uint64", 27: "bool", 29: "string"}
SCHEMA = {
    "Attr": ["1 string name", *(f"{number} {kind} {kind}_val" for number, kind in SLOTS.items())],
    "IO": ["1 string values", "2 string shapes", "3 string types"],
    "Header": ["1 string version", "2 Attr[] attr"],
    "Node": [
        *("1 uint64 id", "2 string name", "3 int32 type", "4 uint64[] ctrl_deps"),
        *("5 uint64[] data_deps", "6 uint64 start", "7 uint64 duration"),
        *("8 IO inputs", "9 IO outputs", "10 Attr[] attr"),
    ],
}


def _classes():
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="et.proto", package="et")
    for message, fields in SCHEMA.items():
        described = file.message_type.add(name=message)
        for number, kind, name in map(str.split, fields):
            label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=int(number), label=label)
            if (kind := kind.removesuffix("[]")) in SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".et.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


CLASSES = _classes()


def _attrs(message):
    """Values by name, and the slot that each is in."""
    stated = {attr.name: attr.ListFields()[-1] for attr in message.attr}
    slots = {name: SLOTS.get(field.number) for name, (field, _) in stated.items()}
    return {name: value for name, (_, value) in stated.items()}, slots


def read(path):
    """The header's attributes, and the nodes. A start or duration that is left out is None."""
    stream = io.BytesIO(text_of(path))
    header, _ = _attrs(proto.parse_length_prefixed(CLASSES["et.Header"], stream))
    nodes = []
    while (message := proto.parse_length_prefixed(CLASSES["et.Node"], stream)) is not None:
        fields = {"start": None, "duration": None, "ctrl_deps": [], "data_deps": [], "name": ""}
        fields |= {field.name: value for field, value in message.ListFields()}
        fields["attr"], fields["slots"] = _attrs(message)
        nodes.append(SimpleNamespace(**fields))
    return header, nodes
