"""Times requests to the KServe gateway. An HTTP library would take longer than the gateway does."""

import json
import re
import socket
import time

import numpy as np

from tests.bench.parts import WrongResultError
from tests.support.jobs import Array

WARM_UP_SECONDS = 0.3
SERIES_SECONDS = 1
RESPONSE_BYTES = 1 << 16
LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


def encode(model: str, x: Array, binary: bool) -> bytes:
    tensor: dict[str, object] = {"name": "x", "datatype": "FP32", "shape": x.shape}
    tensor |= {"parameters": {"binary_data_size": x.nbytes}} if binary else {"data": x.tolist()}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": binary}}).encode()
    body = text + (x.tobytes() if binary else b"")
    return (
        f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n"
        f"Inference-Header-Content-Length: {len(text)}\r\n\r\n"
    ).encode() + body


def receive(connection: socket.socket) -> bytes:
    response = b""
    while piece := connection.recv(RESPONSE_BYTES):
        response += piece
        head, gap, body = response.partition(b"\r\n\r\n")
        if gap and (length := LENGTH.search(head)) and len(body) == int(length[1]):
            if not head.startswith(b"HTTP/1.1 200"):
                raise WrongResultError(body.decode())
            return body
    raise ConnectionError("the gateway closed the connection")


def time_relu(address: str, model: str, elements: int, binary: bool) -> list[float]:
    """Microseconds from a request's first byte to its response's last. Each result is checked."""
    host, port = address.split(":")
    random = np.random.default_rng(0)
    times = []
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        warm = None
        while not warm or time.perf_counter() < warm + SERIES_SECONDS:
            x = random.standard_normal(elements, np.float32)
            request = encode(model, x, binary)
            start = time.perf_counter()
            connection.sendall(request)
            body = receive(connection)
            end = time.perf_counter()
            warm = warm or end + WARM_UP_SECONDS
            if start > warm:
                times.append((end - start) * 1e6)
            if binary:
                y = np.frombuffer(body[-x.nbytes :], np.float32)
            else:
                y = np.array(json.loads(body)["outputs"][0]["data"], np.float32)
            if not np.array_equal(y, np.maximum(x, 0)):
                raise WrongResultError(f"Relu of {x} is not {y}")
    return times
