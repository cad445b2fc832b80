"""A client's whole visit to a fresh daemon, and the parts of the replies that it may rely on."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from tests.interfaces.peer import frame
from tests.interfaces.schema import Schema
from tests.support.jobs import Array, make_model

X = np.array([1.5, -2, 0.25], np.float32)
W = np.array([2, 3, -4], np.float32)
MODEL = make_model([make_node("Mul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})
MEMORY_BYTES = 4096
INVALID_ARGUMENT, NOT_FOUND = 2, 12


def encoded(array: Array) -> str:
    return base64.b64encode(array.tobytes()).decode()


def tensor(name: str, **place: Any) -> dict[str, Any]:
    return {"name": name, "dtype": TensorProto.FLOAT, "shape": [str(len(X))], **place}


def run(model: int, x: dict[str, Any], *outputs: dict[str, Any]) -> dict[str, Any]:
    return {"run": {"model": model, "inputs": [x], "outputs": list(outputs)}}


def turns() -> Iterator[tuple[dict[str, Any], str | None, dict[str, Any]]]:
    """A request, the file that goes with it, and the reply. In JSON, 64-bit numbers are texts."""
    model, buffer, x_at, y_at = 1, 2, 256, 512
    inline_x, inline_y = tensor("x", data=encoded(X)), tensor("y", data=encoded(X * W))
    ports = {"inputs": [{"name": "x", "dims": [{"size": str(len(X))}]}], "outputs": [{"name": "y"}]}

    yield {"hello": {"version": 1}}, None, {"hello": {"version": 1}}
    yield {"load": {}}, "model", {"load": {"model": str(model), "signature": ports}}
    yield (
        {"register_buffer": {"bytes": MEMORY_BYTES}},
        "memory",
        {"register_buffer": {"handle": str(buffer)}},
    )
    yield {"prepare": {"model": model}}, None, {"prepare": {"outputs": [tensor("y")]}}
    yield run(model, inline_x), None, {"run": {"outputs": [inline_y]}}

    x_region = {"buffer": buffer, "offset": x_at, "bytes": X.nbytes}
    yield {"copy": {"data": encoded(X), "target": x_region}}, None, {}
    yield (
        run(model, tensor("x", buffer=buffer, offset=x_at), {"buffer": buffer, "offset": y_at}),
        None,
        {"run": {"outputs": [tensor("y")]}},
    )
    y_region = x_region | {"offset": y_at}
    yield {"copy": {"source": y_region}}, None, {"copy": {"data": encoded(X * W)}}

    yield {"store_add": {"name": "scale", "model": model}}, None, {"stored": {"name": "scale"}}
    yield {"load": {"name": "scale"}}, None, {"load": {"model": "3", "signature": ports}}
    yield run(3, inline_x), None, {"run": {"outputs": [inline_y]}}
    yield {"store_list": {}}, None, {"store_list": {"models": [{"name": "scale"}]}}

    yield run(model, inline_x | {"name": "other"}), None, {"error": {"code": INVALID_ARGUMENT}}
    yield {"release": {"handle": model}}, None, {"done": {}}
    yield run(model, inline_x), None, {"error": {"code": NOT_FOUND}}
    yield {"status": {}}, None, {"status": {"device": {"active": True}}}


def record(schema: Schema) -> Iterator[dict[str, Any]]:
    for number, (body, file, reply) in enumerate(turns(), 1):
        fields = {"id": number, **body} | ({"fd_count": 1} if file else {})
        data = frame(schema, fields).hex()
        yield {"frame": data, "file": file, "reply": {"id": str(number), **reply}}
