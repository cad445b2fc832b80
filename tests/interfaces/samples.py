"""Messages that between them use every field of a schema, and show its defaults."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.json_format import MessageToDict

from tests.interfaces.schema import Schema


def value_for(field: Any) -> Any:
    """One that a narrower type, or one of another sign, would not give back."""
    if field.cpp_type == Field.CPPTYPE_STRING:
        return field.name.encode() if field.type == Field.TYPE_BYTES else field.name
    if field.cpp_type == Field.CPPTYPE_ENUM:
        return field.enum_type.values[-1].number
    return {
        Field.CPPTYPE_BOOL: True,
        Field.CPPTYPE_INT32: -field.number,
        Field.CPPTYPE_INT64: -(1 << 40) - field.number,
        Field.CPPTYPE_UINT32: (1 << 31) + field.number,
        Field.CPPTYPE_UINT64: (1 << 63) + field.number,
        Field.CPPTYPE_FLOAT: field.number + 0.5,
        Field.CPPTYPE_DOUBLE: field.number + 0.1,
    }[field.cpp_type]


def set_field(message: Any, field: Any) -> None:
    """A message within gets only its required fields, since it has samples of its own."""
    place = getattr(message, field.name)
    if field.message_type:
        inner = place.add() if field.is_repeated else place
        inner.SetInParent()
        set_required(inner)
    elif field.is_repeated:
        place.extend([value_for(field)] * 2)
    else:
        setattr(message, field.name, value_for(field))


def set_required(message: Any) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.is_required:
            set_field(message, field)


def sample(schema: Schema, name: str, fields: list[Any]) -> dict[str, Any]:
    message = schema.new(name)
    set_required(message)
    for field in fields:
        set_field(message, field)
    return {
        "message": name,
        "bytes": message.SerializeToString().hex(),
        "fields": MessageToDict(message, preserving_proto_field_name=True),
    }


def samples(schema: Schema) -> Iterator[dict[str, Any]]:
    for name, descriptor in schema.file.message_types_by_name.items():
        optional = [field for field in descriptor.fields if not field.is_required]
        plain = [field for field in optional if not field.containing_oneof]
        defaults = {field.name: field.default_value for field in plain if field.has_default_value}
        yield sample(schema, name, []) | {"defaults": defaults}
        if plain:
            yield sample(schema, name, plain)
        yield from (sample(schema, name, [field]) for field in optional if field not in plain)
    for name, descriptor in schema.file.enum_types_by_name.items():
        yield {"enum": name, "values": {value.name: value.number for value in descriptor.values}}
