"""Well-formed inputs for the gateways' targets, in the forms that kserve.c and frigate.c tell."""

import json
from collections.abc import Iterator

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

DATATYPES = {
    "BOOL": "?",
    "UINT8": "u1",
    "UINT64": "u8",
    "INT16": "i2",
    "INT64": "i8",
    "FP16": "f2",
    "FP32": "f4",
    "FP64": "f8",
}
# For a picture of 16 by 16.
DETECTOR_OUTPUTS: list[tuple[str, list[tuple[int, ...]]]] = [
    ("yologeneric", [(1, 6, 30)]),
    ("yologeneric", [(1, 18, 2, 2), (1, 18, 1, 1), (1, 18, 1, 1)]),
    ("yolox", [(1, 5, 7)]),
    ("yolonas", [(4, 7)]),
    ("rfdetr", [(1, 5, 4), (1, 5, 2)]),
    ("dfine", [(1, 5), (1, 5, 4), (1, 5)]),
]


def kserve_requests() -> Iterator[bytes]:
    for number, (datatype, dtype) in enumerate(DATATYPES.items()):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        tensor = {"datatype": datatype, "shape": array.shape}
        request = {
            "id": "first",
            "parameters": {"binary_data_output": number % 2 == 0, "timeout": 5, "sequence_id": 0},
            "inputs": [
                tensor | {"name": "nested", "data": array.tolist()},
                tensor | {"name": "flat", "data": array.ravel().tolist()},
                tensor | {"name": "raw", "parameters": {"binary_data_size": array.nbytes}},
            ],
            "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
        }
        path = "/v2/models/a%20b/versions/1/infer" if number % 2 else "/v2/repository/index"
        yield f"{path}\n{json.dumps(request)}\0".encode() + array.tobytes()


def frigate_requests() -> Iterator[bytes]:
    random = np.random.default_rng(0)
    yield b'{"model_request": true, "model_name": "a.onnx"}'
    yield b'{"model_data": true, "model_name": "a.onnx"}\0model'
    for number, (model_type, shapes) in enumerate(DETECTOR_OUTPUTS):
        dtype = np.dtype("f2" if number % 2 else "f4")
        payload = bytes([len(shapes)])
        for shape in shapes:
            payload += bytes([np_dtype_to_tensor_dtype(dtype), len(shape), *shape])
            payload += random.random(shape).astype(dtype).tobytes()
        header = {"shape": [1, 3, 16, 16], "dtype": "uint8", "model_type": model_type}
        yield json.dumps(header).encode() + b"\0" + payload.ljust(3 * 16 * 16, b"\0")
