"""A small model for the KServe gateway, and the ways in which tests call it."""

import http.client
import json
from contextlib import closing
from typing import Any

import numpy as np
import onnx
import tritonclient.http as triton
from numpy.typing import ArrayLike
from onnx.helper import make_node, make_tensor_value_info
from tritonclient.utils import np_to_triton_dtype

from tests.support.gateway import PATIENCE_SECONDS, Gateway
from tests.support.jobs import Array, make_model, reference_session


def make_dense() -> onnx.ModelProto:
    nodes = [make_node("MatMul", ["x", "w"], ["y"]), make_node("Neg", ["x"], ["negated"])]
    weights = {"w": np.random.default_rng(1).standard_normal((4, 3), np.float32)}
    model = make_model(nodes, {}, [], weights)
    inputs, outputs = model.graph.input, model.graph.output
    for name, width, ports in [("x", 4, inputs), ("y", 3, outputs), ("negated", 4, outputs)]:
        ports.append(make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width]))
    return model


DENSE = make_dense()


def expected(x: ArrayLike) -> Array:
    return reference_session(DENSE).run(None, {"x": np.asarray(x, np.float32)})[0]


def connect_triton(address: str, **options: Any) -> triton.InferenceServerClient:
    return triton.InferenceServerClient(address, network_timeout=PATIENCE_SECONDS, **options)


def inputs_of(arrays: dict[str, Array], binary: bool = True) -> list[triton.InferInput]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary_data=binary
        )
        for name, array in arrays.items()
    ]


def call(
    gateway: Gateway, path: str, body: Any = None, headers: dict[str, Any] | None = None
) -> tuple[int, str]:
    connection = http.client.HTTPConnection(gateway.address, timeout=PATIENCE_SECONDS)
    with closing(connection):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def gauge(gateway: Gateway, name: str) -> int:
    lines = call(gateway, "/metrics")[1].splitlines()
    found = (line for line in lines if line.startswith(f"vkinfer_kserve_{name} "))
    return int(next(found, "absent 0").split()[1])
