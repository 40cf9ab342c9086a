"""UFF's protobuf messages, declared at import so that no generated code ties us to a release."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
DATA_TYPES = {
    "DT_INVALID": 0,
    "DT_INT8": 0x10008,
    "DT_INT16": 0x10010,
    "DT_INT32": 0x10020,
    "DT_INT64": 0x10040,
    "DT_FLOAT16": 0x20010,
    "DT_FLOAT32": 0x20020,
}
# Each field's number and type. A list of one type repeats it, and a pair of types is a map.
_NAMED = ("string", "Data")
_MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "MetaGraph": {
        "version": (1, "uint32"),
        "descriptor_core_version": (2, "uint32"),
        "descriptors": (3, ["Descriptor"]),
        "graphs": (4, ["Graph"]),
        "referenced_data": (5, _NAMED),
        "extra_fields": (100, _NAMED),
    },
    "Descriptor": {"id": (1, "string"), "version": (2, "uint32"), "optional": (3, "bool")},
    "Graph": {"id": (1, "string"), "nodes": (2, ["Node"]), "extra_fields": (100, _NAMED)},
    "Node": {
        "id": (1, "string"),
        "inputs": (2, ["string"]),
        "operation": (3, "string"),
        "fields": (4, _NAMED),
        "extra_fields": (100, _NAMED),
    },
    "Data": {
        "s": (1, "string"),
        "s_list": (2, "ListString"),
        "d": (3, "double"),
        "d_list": (4, "ListDouble"),
        "b": (5, "bool"),
        "b_list": (6, "ListBool"),
        "i": (7, "int64"),
        "i_list": (8, "ListINT64"),
        "blob": (9, "bytes"),
        "ref": (100, "string"),
        "dtype": (101, "DataType"),
        "dtype_list": (102, "ListDataType"),
        "dim_orders": (103, "DimensionOrders"),
        "dim_orders_list": (104, "ListDimensionOrders"),
    },
    "ListString": {"val": (1, ["string"])},
    "ListDouble": {"val": (1, ["double"])},
    "ListBool": {"val": (1, ["bool"])},
    "ListINT64": {"val": (1, ["int64"])},
    "ListDataType": {"val": (1, ["DataType"])},
    "ListDimensionOrders": {"val": (1, ["DimensionOrders"])},
    "DimensionOrders": {"orders": (1, ("int32", "ListINT64"))},
}


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: Any) -> None:
    label = _Field.LABEL_OPTIONAL if isinstance(kind, str) else _Field.LABEL_REPEATED
    field = message.field.add(name=name, number=number, label=label)
    if isinstance(kind, tuple):
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, kind[0])
        _add_field(entry, "value", 2, kind[1])
        kind = f"{message.name}.{entry.name}"
    elif isinstance(kind, list):
        (kind,) = kind
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = f".uff.{kind}"


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="uff.proto", package="uff", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for name, number in DATA_TYPES.items():
        data_type.value.add(name=name, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            _add_field(message, field_name, number, kind)
        if name == "Data":
            message.oneof_decl.add(name="data_oneof")
            for field in message.field:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("uff.MetaGraph"))


MetaGraph = _declare()
